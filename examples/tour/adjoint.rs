//! Recovers a diffusivity from two frames, by the gradient through the solver.

use anyhow::{Result, ensure};
use fieldwright::data::Grid;
use fieldwright::pde::{Law, Solver};
use fieldwright::{Gpu, Tape, Tensor};

pub fn run(gpu: &Gpu) -> Result<()> {
    let law: Law = "boundary = 'periodic'\n[equations]\nu = '0.3*u_xx'".parse()?;
    let x = Vec::from_iter((0..32).map(|i| f64::from(i) * std::f64::consts::TAU / 32.0));
    let start = Tensor::new(gpu, &[1, 32, 1], &Vec::from_iter(x.iter().map(|x| x.sin() as f32)));
    let grid = Grid { times: vec![0.0, 1.0], space: vec![x] };
    let (solver, times) = (Solver::new(gpu, &law, &grid, &Default::default())?, [grid.times]);
    let end = solver.solve(&start, &times)?.states;

    let mut guess = Tensor::new(gpu, &[1], &[0.05]);
    for _ in 0..20 {
        let tape = Tape::new();
        let watched = tape.watch(&guess);
        let reached = solver.with_coefficients(&watched).solve(&start, &times)?.states;
        guess = &guess - tape.gradient(&(reached - &end).square().sum(), &watched) * 0.03;
    }
    println!("the diffusivity is {:.4}", guess.item()?);
    ensure!((guess.item()? - 0.3).abs() < 1e-4);
    Ok(())
}
