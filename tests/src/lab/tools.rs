//! The programs that the lab needs, installed on first use.
//!
//! All but a few system tools go into a cache, `~/.cache/refit-lab`, which is
//! safe to delete. A lock lets one process fill it at a time.

use std::{
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use refit_packaging::BINARIES;

pub(super) const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Programs or absolute paths, each with the Debian package that has it.
pub type Programs = &'static [(&'static str, &'static str)];

pub(super) const SANDBOX: Programs = &[("ip", "iproute2"), ("nsenter", "util-linux")];

pub fn require_root() -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "the lab needs root, to make network namespaces and boot containers; \
             run this again with `sudo -E env \"PATH=$PATH\" …`, or in a virtual machine"
    );
    Ok(())
}

/// A minor version of Kubernetes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kubernetes {
    V1_30,
    V1_33,
    #[default]
    V1_34,
}

impl Kubernetes {
    pub fn minor(self) -> &'static str {
        match self {
            Self::V1_30 => "1.30",
            Self::V1_33 => "1.33",
            Self::V1_34 => "1.34",
        }
    }

    /// The directory that holds its programs, and etcd.
    pub fn programs(self) -> Result<PathBuf> {
        let minor = self.minor();
        let what = format!("etcd and Kubernetes {minor} from conda-forge");
        let dir = cached(&format!("kubernetes-{minor}"), &what, |dir| {
            let parts = ["server", "node", "client"];
            let parts = parts.map(|part| format!("kubernetes-{part}={minor}"));
            run(from_conda_forge(dir)?.arg("etcd").args(parts))
        })?;
        Ok(dir.join("bin"))
    }

    /// The whole version of those programs, such as `v1.34.3`.
    pub fn release(self) -> Result<String> {
        let mut kubeadm = Command::new(self.programs()?.join("kubeadm"));
        let output = kubeadm.args(["version", "--output=short"]).output()?;
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }
}

/// The directory of Refit's three programs as they were at a released commit.
/// It needs that commit in this repository's history.
pub fn release(commit: &str) -> Result<PathBuf> {
    let what = format!("a build of Refit at commit {commit}");
    cached(&format!("release-{commit}"), &what, |dir| {
        let (source, archive) = (dir.join("source"), dir.join("source.tar"));
        fs::create_dir_all(&source)?;
        run(Command::new("git")
            .args(["archive", "--output"])
            .arg(&archive)
            .arg(commit)
            .current_dir(super::checkout()))?;
        tar::Archive::new(fs::File::open(&archive)?).unpack(&source)?;
        run(Command::new("cargo")
            .args(["build", "--locked", "--target-dir=target"])
            .args(BINARIES.iter().flat_map(|name| ["--bin", name]))
            .current_dir(&source))?;
        for name in BINARIES {
            let built = format!("target/{}-unknown-linux-gnu/debug", env::consts::ARCH);
            fs::copy(source.join(built).join(name), dir.join(name))?;
        }
        fs::remove_dir_all(source)?;
        Ok(fs::remove_file(archive)?)
    })
}

/// A program of one of conda-forge's packages, such as `conda("kubernetes-helm=4", "helm")`.
pub fn conda(package: &str, program: &str) -> Result<PathBuf> {
    let (name, what) = (
        package.replace('=', "-"),
        format!("{package} from conda-forge"),
    );
    let dir = cached(&name, &what, |dir| run(from_conda_forge(dir)?.arg(package)))?;
    Ok(dir.join("bin").join(program))
}

/// The `bin` of a virtual environment of Debian's Python, with these packages from PyPI.
pub fn python(packages: &[&str]) -> Result<PathBuf> {
    let name = format!("python-{}", packages.join("-").replace("==", "-"));
    let what = format!("{} from PyPI", packages.join(" and "));
    let dir = cached(&name, &what, |dir| {
        let create = || {
            run(Command::new("/usr/bin/python3")
                .args(["-m", "venv"])
                .arg(dir))
        };
        create().or_else(|_| {
            announce("installing python3-venv with apt");
            apt(
                Path::new("/"),
                &[
                    "install",
                    "--yes",
                    "--no-install-recommends",
                    "python3-venv",
                ],
            )?;
            create()
        })?;
        run(Command::new(dir.join("bin/pip"))
            .args(["install", "--quiet"])
            .args(packages))
    })?;
    Ok(dir.join("bin"))
}

/// A command that installs its further arguments in `dir`.
fn from_conda_forge(dir: &Path) -> Result<Command> {
    let mut command = Command::new(micromamba()?);
    command.args(["create", "--quiet", "--yes", "--override-channels"]);
    command
        .args(["--channel", "conda-forge", "--prefix"])
        .arg(dir);
    Ok(command)
}

fn micromamba() -> Result<PathBuf> {
    find("micromamba", &env::var("PATH").unwrap_or_default()).context(
        "the lab gets etcd and Kubernetes from conda-forge, with micromamba, which is not on \
         PATH; install it as https://mamba.readthedocs.io describes, and run this again",
    )
}

/// A program of a Debian package, such as `debian("prometheus", "promtool")`. The
/// package is only unpacked, so no service starts; it must need no unusual library.
pub fn debian(package: &str, program: &str) -> Result<PathBuf> {
    let what = format!("Debian's {package}");
    let dir = cached(&format!("debian-{package}"), &what, |dir| {
        fs::create_dir_all(dir)?;
        apt(dir, &["download", package])?;
        let archive = fs::read_dir(dir)?.next().context("apt fetched nothing")??;
        let archive = archive.path();
        run(Command::new("dpkg-deb").arg("-x").arg(&archive).arg(dir))?;
        Ok(fs::remove_file(archive)?)
    })?;
    let path = dir.join("usr/bin").join(program);
    ensure!(path.exists(), "{what} has no {program}");
    Ok(path)
}

/// The directory of the `.deb` files of a package and of its direct dependencies, such as a kernel's.
pub fn debs(package: &str) -> Result<PathBuf> {
    cached(
        &format!("debs-{package}"),
        &format!("Debian's {package}"),
        |dir| {
            fs::create_dir_all(dir)?;
            apt(dir, &["download", package])?;
            let listed = Command::new("apt-cache")
                .args(["depends", package])
                .output()?
                .stdout;
            let listed = String::from_utf8(listed)?;
            let mut needed = listed
                .lines()
                .filter_map(|line| line.strip_prefix("  Depends: "));
            needed.try_for_each(|name| apt(dir, &["download", name]))
        },
    )
}

/// Installs on this machine the packages of those programs that it lacks.
pub fn install(programs: Programs) -> Result<()> {
    let missing = || -> Vec<&str> {
        let lacks = |(program, _): &&(&str, &str)| find(program, SYSTEM_PATH).is_none();
        programs.iter().filter(lacks).map(|pair| pair.1).collect()
    };
    if missing().is_empty() {
        return Ok(());
    }
    let _lock = lock("install")?;
    let packages = missing();
    if packages.is_empty() {
        return Ok(());
    }
    announce(&format!("installing {} with apt", packages.join(", ")));
    let install = ["install", "--yes", "--no-install-recommends"];
    apt(Path::new("/"), &[&install[..], &packages].concat())
}

/// Makes a Debian system in `root`.
pub(super) fn bootstrap(suite: &str, variant: &str, packages: &str, root: &Path) -> Result<()> {
    install(&[("mmdebstrap", "mmdebstrap")])?;
    fs::create_dir_all(root)?;
    // In a namespace of its own, an interrupted build leaves no mount behind.
    run(Command::new("unshare")
        .args(["--mount", "mmdebstrap", "--quiet"])
        .arg(format!("--variant={variant}"))
        .arg(format!("--include={packages}"))
        .arg(suite)
        .arg(root)
        .env("PATH", SYSTEM_PATH))
}

/// The cache's directory `name`, which `build` makes if it is not there.
pub(super) fn cached(
    name: &str,
    what: &str,
    build: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let dir = cache()?.join(name);
    let complete = dir.join(".complete");
    let _lock = lock(name)?;
    if !complete.exists() {
        announce(&format!("putting {what} in {}, once", dir.display()));
        if dir.exists() {
            run(Command::new("rm")
                .args(["-rf", "--one-file-system"])
                .arg(&dir))?;
        }
        build(&dir).with_context(|| format!("cannot get {what}"))?;
        fs::write(complete, "")?;
    }
    Ok(dir)
}

fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let base = base.or_else(|| Some(env::home_dir()?.join(".cache")));
    let dir = base
        .context("set HOME or XDG_CACHE_HOME")?
        .join("refit-lab");
    fs::create_dir_all(&dir)?;
    Ok(dir)
}

fn lock(name: &str) -> Result<fs::File> {
    let file = fs::File::create(cache()?.join(format!("{name}.lock")))?;
    file.lock()?;
    Ok(file)
}

fn apt(dir: &Path, args: &[&str]) -> Result<()> {
    let remedy = "the lab installs with apt; on another distribution, install these yourself";
    find("apt-get", SYSTEM_PATH).with_context(|| format!("{remedy}: {}", args.join(" ")))?;
    let _lock = lock("apt")?;
    let apt = |args: &[&str]| {
        run(Command::new("apt-get")
            .args(["-qq", "-o", "DPkg::Lock::Timeout=300"])
            .args(args)
            .env("DEBIAN_FRONTEND", "noninteractive")
            .current_dir(dir))
    };
    // A fresh machine has no package lists, or stale ones.
    apt(args).or_else(|_| apt(&["update"]).and_then(|()| apt(args)))
}

/// Runs a program on this machine, showing its output only if it fails.
pub(super) fn run(command: &mut Command) -> Result<()> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {command:?}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed:\n{stderr}");
    Ok(())
}

fn find(program: &str, path: &str) -> Option<PathBuf> {
    let mut candidates = env::split_paths(path).map(|dir| dir.join(program));
    candidates.find(|candidate| candidate.is_file())
}

/// Writes straight to standard error: the test harness would capture `eprintln!`.
fn announce(what: &str) {
    writeln!(std::io::stderr(), "lab: {what}").ok();
}
