//! The `fieldwright` program: arguments, progress and reports around the library.

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
