//! Lets lavapipe use the whole width of a processor's vectors.

/// Has lavapipe use vectors of 512 bits where the processor has them, unless
/// `LP_NATIVE_VECTOR_WIDTH` is set. Networks then run about one and a half times as fast.
///
/// [`Gpu::open`](super::Gpu::open) calls this. It does nothing once a second thread exists, so a
/// program that starts threads before it opens a device should call it first.
pub fn widen_vectors() {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    {
        const WIDTH: &str = "LP_NATIVE_VECTOR_WIDTH";
        let is_alone = std::fs::read_dir("/proc/self/task").is_ok_and(|all| all.count() == 1);
        if is_alone && is_x86_feature_detected!("avx512dq") && std::env::var_os(WIDTH).is_none() {
            // SAFETY: there is no other thread that could read the environment meanwhile.
            unsafe { std::env::set_var(WIDTH, "512") };
        }
    }
}
