//! Makes lookups of hosts, users and services safe in the statically linked build.
#![allow(unsafe_code)]

/// Limits glibc's name lookups to its built-in sources: files and DNS. Call this before any lookup or thread starts.
///
/// Even a static glibc loads the shared libraries that `/etc/nsswitch.conf` names, and one that was built for another
/// version of glibc can crash the process.
pub fn use_built_in_only() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files"), (c"services", c"files")] {
            // SAFETY: Both strings are static and end in NUL, and no other thread has started.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}
