//! Name lookups in the static build.
#![allow(unsafe_code)]

/// A static glibc still loads the modules that `/etc/nsswitch.conf` names, and those of another glibc can crash it.
/// Call before any lookup.
pub fn use_built_in_only() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files"), (c"services", c"files")] {
            // SAFETY: both strings end in NUL and live for ever, and no other thread has started.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}
