//! The `evenkeel` binary. Only wiring lives here.

mod flags;
mod logging;
mod run;

use std::process::ExitCode;

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let flags = flags::Flags::from_command_line();
    logging::init(flags.verbosity);
    match Box::pin(run::run(flags)).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
