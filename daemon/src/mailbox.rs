//! `/run/refit`: where the two halves meet. Each replaces one file and watches
//! the other's, so either can start, stop or be replaced at any time.

use std::{
    fs::{self, DirBuilder, File},
    io::ErrorKind,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use refit_proto::node::{Assignment, Phase};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{store::Ended, update::Request, watch::Watcher};

const REQUEST: &str = "request.json";
const REPORT: &str = "report.json";

/// The guard's word on the node. Add only fields with defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub current: Option<String>,
    pub activity: Option<(Assignment, Phase)>,
    pub last: Option<Ended>,
    pub drift: Option<String>,
    pub reboot_required: Option<String>,
    pub rollbacks: u64,
    pub failed_reboots: u64,
}

impl Report {
    /// How the assignment ended, if it has.
    pub fn end_of(&self, assignment: &Assignment) -> Option<&Ended> {
        let last = self.last.as_ref().filter(|_| self.activity.is_none());
        last.filter(|last| last.assignment == *assignment)
    }
}

pub struct Mailbox(PathBuf);

impl Mailbox {
    pub fn open(root: &Path) -> Result<Self> {
        let directory = root.join("run/refit");
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&directory);
        made.with_context(|| format!("cannot make {}; run as root", directory.display()))?;
        Ok(Self(directory))
    }

    /// The file whose lock makes its holder the one who writes requests.
    pub fn pen(&self) -> Result<File> {
        let path = self.0.join("sync.lock");
        let file = File::options().create(true).append(true).open(&path);
        file.with_context(|| format!("cannot open {}", path.display()))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.0.join(name);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
        };
        // The parser's message could quote contents.
        let value = serde_json::from_slice(&bytes);
        value.map_err(|_| anyhow!("{} cannot be understood; remove it", path.display()))
    }

    /// Writes only what is new, so that a node at rest writes nothing.
    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let (path, draft) = (self.0.join(name), self.0.join(format!(".{name}")));
        let bytes = serde_json::to_vec(value)?;
        if fs::read(&path).is_ok_and(|old| old == bytes) {
            return Ok(());
        }
        let written = fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, &path));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn request(&self) -> Result<Request> {
        Ok(self.read(REQUEST)?.unwrap_or_default())
    }

    pub fn ask(&self, request: &Request) -> Result<()> {
        self.write(REQUEST, request)
    }

    /// `None` until the guard has run in this boot.
    pub fn report(&self) -> Result<Option<Report>> {
        self.read(REPORT)
    }

    pub fn tell(&self, report: &Report) -> Result<()> {
        self.write(REPORT, report)
    }

    pub fn watch_request(&self) -> Watcher {
        Watcher::new([self.0.join(REQUEST)])
    }

    pub fn watch_report(&self) -> Watcher {
        Watcher::new([self.0.join(REPORT)])
    }
}
