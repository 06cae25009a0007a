//! The examples of docs/tour.md, a chapter at a time. Each checks what it prints.
//!
//!     cargo run --release --example tour -- [CHAPTER]

mod adjoint;
mod attention;
mod diffusion;
mod dispatch;
mod gemm;
mod guidance;
mod operation;
mod stencil;
mod tape;

use anyhow::{Result, ensure};
use fieldwright::Gpu;

type Chapter = fn(&Gpu) -> Result<()>;

const CHAPTERS: [(&str, Chapter); 9] = [
    ("dispatch", dispatch::run),
    ("tape", tape::run),
    ("gemm", gemm::run),
    ("attention", attention::run),
    ("stencil", stencil::run),
    ("adjoint", adjoint::run),
    ("diffusion", diffusion::run),
    ("guidance", guidance::run),
    ("operation", operation::run),
];

/// Runs the chapter that is `wanted`, or all of them.
fn run(wanted: Option<&str>) -> Result<()> {
    let names = CHAPTERS.map(|(name, _)| name);
    ensure!(wanted.is_none_or(|own| names.contains(&own)), "the chapters are {}", names.join(", "));
    let gpu = Gpu::new()?;
    for (name, chapter) in
        CHAPTERS.into_iter().filter(|(name, _)| wanted.is_none_or(|own| own == *name))
    {
        println!("== {name}");
        chapter(&gpu)?;
    }
    Ok(())
}

fn main() -> Result<()> {
    run(std::env::args().nth(1).as_deref())
}

#[test]
fn every_chapter_finds_what_it_claims() -> Result<()> {
    run(None)
}
