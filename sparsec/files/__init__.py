"""Where pickles of release 0.1.0 look for what is now in `interop/files`."""
