//! Limits the number of glibc's malloc arenas. By default threads get arenas of their own, and each arena stays at its
//! peak size. Training's large buffers are allocated on one thread after another, so memory would creep up for hours.

/// Call this before any thread starts. It affects the whole process, so the library leaves it to the program.
pub fn limit() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        // SAFETY: this only sets a number, and no other thread is allocating yet.
        #[allow(unsafe_code)]
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 2)
        };
    }
}
