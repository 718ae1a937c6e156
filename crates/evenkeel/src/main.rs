//! The `evenkeel` binary: flags, start-up checks, the HTTPS endpoints, and the wiring between the
//! controllers and AWS.

mod flags;
mod kubernetes;
mod logging;
mod permissions;
mod run;
mod serving;
mod terms;

use std::process::ExitCode;

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let flags = flags::Flags::read(std::env::args_os()).unwrap_or_else(|error| error.exit());
    logging::init(flags.logging_format, flags.verbosity);
    match Box::pin(run::run(flags)).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
