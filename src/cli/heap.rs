//! The daemon's allocator settings.
#![allow(unsafe_code)]

/// glibc gives each thread a heap of its own, and what one frees no other can use. Call before any thread starts.
pub fn share_between_threads() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use std::ffi::c_int;

        const M_ARENA_MAX: c_int = -8;
        unsafe extern "C" {
            fn mallopt(parameter: c_int, value: c_int) -> c_int;
        }
        // SAFETY: it takes two numbers, and no other thread is allocating.
        unsafe { mallopt(M_ARENA_MAX, 1) };
    }
}
