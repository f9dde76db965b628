//! Calls into C libraries, for huge pages and to find CUDA.

/// Returns an empty vector whose memory is in huge pages if the system allows. Decoding reads every weight
/// once a token, and with small pages much of that time goes to TLB misses.
pub(crate) fn with_huge_pages<T>(capacity: usize) -> Vec<T> {
    let mut vector = Vec::<T>::with_capacity(capacity);
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let (start, bytes) = (vector.as_mut_ptr().cast::<u8>(), capacity * size_of::<T>());
        let skipped = start.align_offset(HUGE_PAGE);
        let length = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if length > 0 {
            // SAFETY: the range is within the allocation, and this advice changes no contents.
            unsafe { libc::madvise(start.add(skipped).cast(), length, libc::MADV_HUGEPAGE) };
        }
    }
    vector
}

/// Returns whether NVIDIA's driver and NVRTC, its kernel compiler, can each be loaded.
#[cfg(feature = "cuda")]
pub(crate) fn cuda_libraries() -> (bool, bool) {
    // SAFETY: these only load the libraries that CUDA itself is about to, which runs their initialisers.
    unsafe { (cudarc::driver::sys::is_culib_present(), cudarc::nvrtc::sys::is_culib_present()) }
}
