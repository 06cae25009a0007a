//! Progress on stderr: a bar with an ETA on a terminal, and an occasional line otherwise.

use std::cell::RefCell;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use fieldwright::Progress;
use fieldwright::nn::TRAINING;
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use super::interrupt::Interrupt;

const TICKS: u64 = 1000;
const BETWEEN_LINES: Duration = Duration::from_secs(15);

struct Task {
    name: String,
    bar: ProgressBar,
    last_line: Instant,
}

pub struct Display {
    /// Only one rank speaks.
    is_shown: bool,
    task: RefCell<Option<Task>>,
    pub interrupt: Interrupt,
}

impl Display {
    pub fn new(is_shown: bool) -> Self {
        Self { is_shown, task: None.into(), interrupt: Interrupt::default() }
    }

    pub fn clear(&self) {
        self.task.take();
    }
}

/// A reader of stderr that has gone away is no reason to stop the work.
pub fn say(line: &str) {
    // One write keeps the lines of several ranks apart.
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).ok();
}

impl Progress for Display {
    fn update(&self, name: &str, fraction: f64) {
        self.interrupt.set_training(name == TRAINING && fraction < 1.0);
        if !self.is_shown {
            return;
        }
        let mut current = self.task.borrow_mut();
        current.take_if(|task| task.name != name);
        let task = current.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{msg:12} {bar:40} {percent:>3}%  {prefix}");
            let bar = ProgressBar::new(TICKS)
                .with_style(style.expect("the template is valid"))
                .with_message(name.to_owned())
                .with_finish(ProgressFinish::AndClear);
            Task { name: name.to_owned(), bar, last_line: Instant::now() }
        });
        let left = task.bar.elapsed().mul_f64((1.0 - fraction).max(0.0) / fraction.max(0.001));
        let left = format!("about {} left", HumanDuration(left));
        task.bar.set_prefix(left.clone());
        task.bar.set_position((fraction * TICKS as f64) as u64);
        if !std::io::stderr().is_terminal() && task.last_line.elapsed() >= BETWEEN_LINES {
            task.last_line = Instant::now();
            say(&format!("{name}: {:.0}%, {left}", 100.0 * fraction));
        }
    }

    fn note(&self, message: &str) {
        match &*self.task.borrow() {
            _ if !self.is_shown => {}
            Some(task) => task.bar.suspend(|| say(message)),
            None => say(message),
        }
    }

    fn should_stop(&self) -> bool {
        self.interrupt.is_asked()
    }
}
