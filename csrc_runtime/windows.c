// What a DLL would get from MinGW's start-up code and libraries. Zig links it with Windows' own C library only.

int DllMainCRTStartup(void *library, unsigned long reason, void *reserved) {
  (void)library, (void)reason, (void)reserved;
  return 1;
}

// Older Zigs link to this name.
int _DllMainCRTStartup(void *, unsigned long, void *) __attribute__((alias("DllMainCRTStartup")));

// Windows commits a stack page by page. A function with a larger frame calls this first, with the size in rax.
#ifdef __x86_64__
__asm__(".text; .globl ___chkstk_ms; ___chkstk_ms: push %rcx; push %rax; lea 24(%rsp), %rcx;"
        "1: cmp $4096, %rax; jb 2f; sub $4096, %rcx; testb $0, (%rcx); sub $4096, %rax; jmp 1b;"
        "2: sub %rax, %rcx; testb $0, (%rcx); pop %rax; pop %rcx; ret");
#endif

// The functions of math.h that Zig does not import. Without `no_builtin`, each would become a call of itself.
#define PLAIN __attribute__((no_builtin))
double sin(double), cos(double), frexp(double, int *), ldexp(double, int), hypot(double, double);
float sinf(float), cosf(float);
extern double (*__imp_lgamma)(double);

PLAIN void sincos(double x, double *sine, double *cosine) { *sine = sin(x), *cosine = cos(x); }
PLAIN void sincosf(float x, float *sine, float *cosine) { *sine = sinf(x), *cosine = cosf(x); }
PLAIN float frexpf(float x, int *exponent) { return frexp(x, exponent); }
PLAIN float ldexpf(float x, int exponent) { return ldexp(x, exponent); }
PLAIN float hypotf(float x, float y) { return hypot(x, y); }
PLAIN double lgamma(double x) { return __imp_lgamma(x); }
PLAIN float lgammaf(float x) { return __imp_lgamma(x); }

// MinGW's macros call these.
#define CLASS(x) __builtin_fpclassify(0x100, 0x500, 0x400, 0x4400, 0x4000, x)
int __isnan(double x) { return x != x; }
int __isnanf(float x) { return x != x; }
int __signbit(double x) { return __builtin_signbit(x); }
int __signbitf(float x) { return __builtin_signbit(x); }
int __fpclassify(double x) { return CLASS(x); }
int __fpclassifyf(float x) { return CLASS(x); }
