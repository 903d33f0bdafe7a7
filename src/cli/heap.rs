//! Configures the memory allocator for the daemon.
#![allow(unsafe_code)]

/// Makes all threads allocate from one heap. Call this before any thread starts.
///
/// By default glibc gives threads separate heaps. Memory that is freed in one cannot be reused by the others, so a
/// daemon that runs for long uses much more of it.
pub fn share_between_threads() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use std::ffi::c_int;

        const M_ARENA_MAX: c_int = -8;
        unsafe extern "C" {
            fn mallopt(parameter: c_int, value: c_int) -> c_int;
        }
        // SAFETY: `mallopt` takes no pointers, and no other thread is allocating.
        unsafe { mallopt(M_ARENA_MAX, 1) };
    }
}
