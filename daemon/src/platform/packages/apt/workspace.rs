//! A directory in which apt sees the repositories that the node will have after the update.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};

use super::complaint;
use crate::{
    disk::{Floors, RealDisk, Tree},
    platform::packages::Setup,
    store::{PackageFile, Store},
    sys::{self, program, progress},
};

/// Where repositories and their keys are.
pub const REPOSITORY_DIRECTORIES: [&str; 2] = ["/etc/apt", "/usr/share/keyrings"];

/// Outside the store, because apt downloads as a user of its own.
const ROOT: &str = "/var/cache/refit-apt";
const NODE_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// apt gives up by itself on a server that stalls.
const TIMEOUT: Duration = Duration::from_secs(6 * 3600);

/// The kubelet looks at the free space every 10 s.
const SPACE_POLL: Duration = Duration::from_millis(50);

/// What apt says of a server that may yet answer.
const OUTAGES: [&str; 12] = [
    "Cannot initiate the connection",
    "Connection failed",
    "Connection timed out",
    "Could not connect",
    "Could not resolve",
    "Error reading from server",
    "Mirror sync in progress",
    "Temporary failure resolving",
    "Unable to connect",
    "  429 ",
    "  50",
    "Undetermined Error",
];

/// Refit's settings, which win over the node's own settings.
const SETTINGS: &str = r#"
#clear APT::NeverAutoRemove;
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Update::Post-Invoke-Stats;
#clear APT::Install;
#clear AptCli::Hooks;
Acquire::Languages "none";
Acquire::Retries "0";
Acquire::http::Timeout "30";
APT::AutoRemove::RecommendsImportant "false";
APT::AutoRemove::SuggestsImportant "false";
APT::Cmd::Pattern-Only "true";
APT::Get::allow-change-held-packages "true";
APT::Get::allow-downgrades "true";
APT::Get::Assume-Yes "true";
APT::Install-Recommends "false";
APT::Install-Suggests "false";
APT::Protect-Kernels "false";
APT::Update::Error-Mode "any";
Debug::NoLocking "true";
Dir::Cache "ROOT";
Dir::Cache::archives "ROOT/archives";
Dir::Log "ROOT";
Dir::State::extended_states "ROOT/extended_states";
Dir::State::lists "ROOT/lists";
"#;

/// Dropping it removes the directory.
pub struct Workspace {
    variables: Vec<(String, String)>,
    disk: RealDisk,
    floors: Floors,
}

fn write(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(directory)?;
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(path)?;
    file.write_all(bytes)
}

impl Workspace {
    pub fn create(setup: &Setup) -> Result<Self> {
        let proxies = setup.network.proxies.0.iter();
        let mut variables: Vec<_> = proxies
            .map(|(name, value)| (name.to_lowercase(), value.clone()))
            .collect();
        variables.push(("APT_CONFIG".to_owned(), format!("{ROOT}/first.conf")));
        let workspace = Self {
            variables,
            disk: RealDisk::open(Path::new("/"))?,
            floors: setup.network.floors.clone(),
        };
        fs::remove_dir_all(ROOT).ok();
        workspace
            .fill(setup)
            .with_context(|| format!("cannot write in {ROOT}"))?;
        Ok(workspace)
    }

    fn fill(&self, setup: &Setup) -> io::Result<()> {
        write(
            &self.path("first.conf"),
            format!("Dir::Etc \"{ROOT}/etc/apt\";\n").as_bytes(),
            0o644,
        )?;
        for name in "archives/partial lists/partial files etc/apt/apt.conf.d etc/apt/preferences.d etc/apt/sources.list.d".split(' ') {
            fs::create_dir_all(self.path(name))?;
        }
        for (path, (bytes, mode)) in &setup.files {
            let mut bytes = bytes.to_vec();
            if path.ends_with(".list") || path.ends_with(".sources") {
                // A repository names its key by its path on the node.
                let text = String::from_utf8_lossy(&bytes).into_owned();
                let moved = |text: String, directory: &&str| {
                    text.replace(&format!("{directory}/"), &format!("{ROOT}{directory}/"))
                };
                bytes = REPOSITORY_DIRECTORIES.iter().fold(text, moved).into_bytes();
            }
            write(&self.path(&path[1..]), &bytes, *mode)?;
        }
        let mut settings = SETTINGS.replace("ROOT", ROOT);
        if !setup.network.anchors.is_empty() {
            let mut bundle = fs::read(NODE_BUNDLE).unwrap_or_default();
            bundle.extend(
                setup
                    .network
                    .anchors
                    .iter()
                    .flat_map(|pem| b"\n".iter().chain(&**pem)),
            );
            write(&self.path("bundle.crt"), &bundle, 0o644)?;
            settings += &format!("Acquire::https::CAInfo \"{ROOT}/bundle.crt\";\n");
        }
        write(&self.path("last.conf"), settings.as_bytes(), 0o644)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        Path::new(ROOT).join(name)
    }

    /// Fails unless so many more bytes fit in a directory.
    pub fn check_space_in(&self, directory: &str, bytes: u64) -> Result<()> {
        let tree = Tree(&self.disk);
        let space = tree.space(&tree.resolve(directory)?)?;
        self.floors.check(directory, space, bytes)
    }

    pub fn check_space(&self, bytes: u64) -> Result<()> {
        self.check_space_in(ROOT, bytes)
    }

    async fn until_short_of_space(&self) -> anyhow::Error {
        loop {
            tokio::time::sleep(SPACE_POLL).await;
            if let Err(error) = self.check_space(0) {
                return error;
            }
        }
    }

    /// Reads the repositories' indexes. These go with the workspace, and so do not count
    /// against a small fix for a node that is short of space.
    pub async fn update(&mut self) -> Result<()> {
        let floors = self.floors.clone();
        self.floors = floors.for_temporary_files();
        // The first command after an update builds apt's cache.
        let updated = match self.run("apt-get", &["update"], &[]).await {
            Ok(_) => self.run("apt-cache", &["gencaches"], &[]).await.map(drop),
            Err(error) => Err(error),
        };
        if updated.is_err() && self.check_space(0).is_err() {
            fs::remove_dir_all(self.path("lists"))?;
            fs::create_dir_all(self.path("lists/partial"))?;
        }
        self.floors = floors.renewed(Tree(&self.disk))?;
        updated
    }

    /// Runs `apt-get` with `--download-only`, if what it would fetch fits.
    pub async fn download(&self, options: &[&str], words: &[String]) -> Result<()> {
        let with = |last| [options, &[last]].concat();
        let listing = self.run("apt-get", &with("--print-uris"), words).await?;
        // Each line has a quoted URI, a file's name, its size and its hash.
        let files = listing.lines().filter(|line| line.starts_with('\''));
        let sizes = files.filter_map(|line| line.split(' ').nth(2)?.parse::<u64>().ok());
        self.check_space(sizes.fold(0, u64::saturating_add))?;
        self.run("apt-get", &with("--download-only"), words)
            .await
            .map(drop)
    }

    /// apt takes a file only if its name ends in `.deb`.
    pub fn copy_from(&self, store: &Store, deb: &PackageFile) -> Result<String> {
        let path = format!("{ROOT}/{}.deb", deb.file);
        self.check_space(store.size(&deb.file, &Default::default())?)?;
        io::copy(&mut store.open(&deb.file)?, &mut File::create(&path)?)?;
        Ok(path)
    }

    /// Runs one of apt's programs, and returns its standard output. The program is ended if space runs short.
    pub async fn run(&self, program: &str, first: &[&str], rest: &[String]) -> Result<String> {
        let settings = format!("--config-file={ROOT}/last.conf");
        let arguments = [&*settings].into_iter().chain(first.iter().copied());
        let arguments: Vec<_> = arguments.chain(rest.iter().map(String::as_str)).collect();
        let variables: Vec<_> = self
            .variables
            .iter()
            .map(|(name, value)| (&**name, &**value))
            .collect();
        let output = program::output(program, &arguments, &variables, TIMEOUT);
        let output = tokio::select! {
            output = progress::unless_cancelled(output) => output??,
            error = self.until_short_of_space() => return Err(error),
        };
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let printed = format!("apt: {}", complaint(&output).replace(ROOT, ""));
        let all = String::from_utf8_lossy(&output.stderr);
        Err(if OUTAGES.iter().any(|outage| all.contains(outage)) {
            sys::unavailable(printed).into()
        } else {
            anyhow!(printed)
        })
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(ROOT) {
            tracing::warn!("cannot remove {ROOT}: {error}");
        }
    }
}
