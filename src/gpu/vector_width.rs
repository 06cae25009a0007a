//! Lets lavapipe use the whole width of a processor's vectors.

/// Has lavapipe use vectors of 512 bits where that measures faster, unless `LP_NATIVE_VECTOR_WIDTH`
/// is set. With Mesa 26 networks gain more than half; with Mesa 22 they would lose as much. Its
/// imitation of matrix units works only at 256 bits.
///
/// [`Gpu::new`](super::Gpu::new) calls this. It does nothing once a second thread exists, so call it
/// first if you start threads or use [`Gpu::open`](super::Gpu::open).
pub fn widen_vectors() {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    {
        const WIDTH: &str = "LP_NATIVE_VECTOR_WIDTH";
        let is_alone = || std::fs::read_dir("/proc/self/task").is_ok_and(|all| all.count() == 1);
        let has_recent_lavapipe = || {
            let best = super::choice::fastest_first().ok()?.first()?.get_info();
            let version = best.driver_info.strip_prefix("Mesa ")?.split('.').next()?;
            Some(best.driver == "llvmpipe" && version.parse::<u32>().ok()? >= 26)
        };
        let is_open = is_x86_feature_detected!("avx512dq") && std::env::var_os(WIDTH).is_none();
        if is_open && is_alone() && has_recent_lavapipe() == Some(true) && is_alone() {
            // SAFETY: there is no other thread that could read the environment meanwhile.
            unsafe { std::env::set_var(WIDTH, "512") };
        }
    }
}
