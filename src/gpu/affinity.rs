//! Keeps a CPU adapter's worker threads on separate cores.
//!
//! Most dispatches last under a millisecond. A scheduler that packs briefly busy threads together,
//! as those of virtual machines do, then runs the workers one after another on one core.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Runs `open` on a thread with a name of its own, and returns that name too. The threads that a
/// driver starts meanwhile inherit it, which tells them from all others in the process.
pub(super) fn marking_threads<T: Send>(open: impl FnOnce() -> T + Send) -> (T, String) {
    static OPENED: AtomicUsize = AtomicUsize::new(0);
    let name = format!("adapter-{}", OPENED.fetch_add(1, Ordering::Relaxed));
    let result = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name(name.clone()).spawn_scoped(scope, open);
        thread.expect("a thread can be started").join()
    });
    (result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)), name)
}

/// The cores that the process may use, or that it could if it were `unbound`.
pub(super) fn cores(unbound: bool) -> usize {
    let count = move || {
        if unbound {
            unbind_thread();
        }
        std::thread::available_parallelism().map_or(1, usize::from)
    };
    std::thread::spawn(count).join().unwrap_or(1)
}

#[cfg(target_os = "linux")]
fn unbind_thread() {
    let mut all = rustix::thread::CpuSet::new();
    (0..rustix::thread::CpuSet::MAX_CPU).for_each(|core| all.set(core));
    rustix::thread::sched_setaffinity(None, &all).ok();
}

#[cfg(not(target_os = "linux"))]
fn unbind_thread() {}

/// Deals the threads called `name` out over the cores that the process may use. With fewer threads
/// than cores the scheduler has room, and is left alone. Failure costs only speed.
#[cfg(target_os = "linux")]
pub(super) fn spread_threads(name: &str) {
    use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

    let (Ok(allowed), Ok(tasks)) = (sched_getaffinity(None), std::fs::read_dir("/proc/self/task"))
    else {
        return;
    };
    let is_marked = |task: &std::fs::DirEntry| {
        std::fs::read_to_string(task.path().join("comm")).is_ok_and(|own| own.trim_end() == name)
    };
    let ids = tasks
        .flatten()
        .filter(is_marked)
        .filter_map(|task| task.file_name().to_str()?.parse().ok());
    let threads: Vec<Pid> = ids.filter_map(Pid::from_raw).collect();
    let cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    if threads.len() >= cores.len() {
        for (thread, &core) in threads.into_iter().zip(cores.iter().cycle()) {
            let mut only = CpuSet::new();
            only.set(core);
            sched_setaffinity(Some(thread), &only).ok();
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn spread_threads(_name: &str) {}
