//! Where the programs that the harness runs are found. One that is missing is an error that says
//! how to get it.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// `etcd` or `kube-apiserver`.
pub fn control_plane(program: &str) -> Result<PathBuf> {
    match env::var_os("KUBEBUILDER_ASSETS").filter(|folder| !folder.is_empty()) {
        Some(folder) => existing(&Path::new(&folder).join(program), "check KUBEBUILDER_ASSETS"),
        None => installed("control-plane", program, "run `make tools`"),
    }
}

/// The kube-controller-manager that has the Go AWS provider built in.
pub fn go_controller() -> Result<PathBuf> {
    installed("go-controller", "kube-controller-manager", "run `make tools`")
}

/// `moto_server`, or the `python` that has boto3.
pub fn moto(program: &str) -> Result<PathBuf> {
    installed("moto", program, "run `make tools`")
}

pub fn kubectl() -> Result<PathBuf> {
    installed("kubectl", "kubectl", "run `make dev`")
}

pub fn evenkeel() -> Result<PathBuf> {
    match env::var_os("EVENKEEL_BIN") {
        Some(path) => existing(Path::new(&path), "check EVENKEEL_BIN"),
        None => existing(&build_folder()?.join("evenkeel"), "run `make binaries`"),
    }
}

/// The folder that Cargo puts programs in, such as `target/debug`.
pub fn build_folder() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let folder = program.ancestors().skip(1).find(|folder| !folder.ends_with("deps"));
    Ok(folder.context("this program is in no folder")?.to_owned())
}

fn installed(tool: &str, program: &str, remedy: &str) -> Result<PathBuf> {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(".tools");
    existing(&tools.join(tool).join("bin").join(program), remedy)
}

fn existing(path: &Path, remedy: &str) -> Result<PathBuf> {
    ensure!(path.is_file(), "{} is missing: {remedy}", path.display());
    Ok(std::path::absolute(path)?)
}
