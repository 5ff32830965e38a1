// Three calls that zig's Windows build makes of ntdll in ways that Wine 8 lacks, put in ways that it has.
// `mend_zig.py` builds this into a DLL that forwards all other calls, and makes zig.exe import it.
#include <windows.h>
#include <winternl.h>

#define NOT_IMPLEMENTED ((NTSTATUS)0xC0000002)
#define INVALID_INFO_CLASS ((NTSTATUS)0xC0000003)

// Wine refuses to lock if it is given a place for the status. zig reads the returned one.
NTSTATUS lock_file(HANDLE file, HANDLE event, void *routine, void *context, IO_STATUS_BLOCK *status,
                   LARGE_INTEGER *offset, LARGE_INTEGER *count, ULONG key, BOOLEAN at_once, BOOLEAN exclusive) {
  __typeof__(lock_file) *lock = (void *)GetProcAddress(GetModuleHandleW(L"ntdll"), "NtLockFile");
  return lock(file, event, routine, context, 0, offset, count, 0, at_once, exclusive);
}

// zig falls back to the older ways to rename and delete if the newer are refused as Windows would refuse them.
NTSTATUS set_information(HANDLE file, IO_STATUS_BLOCK *status, void *data, ULONG size, FILE_INFORMATION_CLASS kind) {
  const NTSTATUS result = NtSetInformationFile(file, status, data, size, kind);
  return result == NOT_IMPLEMENTED ? INVALID_INFO_CLASS : result;
}

// Wine's own ignores the folder that a name is relative to.
NTSTATUS query_attributes(OBJECT_ATTRIBUTES *name, FILE_BASIC_INFORMATION *attributes) {
  const ULONG shared = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  IO_STATUS_BLOCK status;
  HANDLE file;
  NTSTATUS result = NtOpenFile(&file, FILE_READ_ATTRIBUTES, name, &status, shared, 0);
  if (result) return result;
  result = NtQueryInformationFile(file, &status, attributes, sizeof *attributes, FileBasicInformation);
  NtClose(file);
  return result;
}

BOOL DllMainCRTStartup(HINSTANCE library, DWORD reason, void *reserved) { return TRUE; }
