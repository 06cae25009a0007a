//! Ctrl-C, and a scheduler's request to end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::progress::say;

#[derive(Clone, Default)]
pub struct Interrupt {
    is_asked: Arc<AtomicBool>,
    is_training: Arc<AtomicBool>,
}

impl Interrupt {
    /// From now on training saves before it stops. Anything else has saved already, and stops at once.
    pub fn listen(&self, says_so: bool) -> Result<()> {
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, self.is_asked.clone())?;
        }
        let shared = self.clone();
        std::thread::spawn(move || {
            while !shared.is_asked() || shared.is_training.load(Relaxed) {
                std::thread::sleep(Duration::from_millis(50));
            }
            if says_so {
                say("error: interrupted; repeat the command with --resume to go on");
            }
            // The usual exit would unload the driver under its running threads.
            signal_hook::low_level::exit(1);
        });
        Ok(())
    }

    pub fn is_asked(&self) -> bool {
        self.is_asked.load(Relaxed)
    }

    pub fn set_training(&self, is_training: bool) {
        self.is_training.store(is_training, Relaxed);
    }
}
