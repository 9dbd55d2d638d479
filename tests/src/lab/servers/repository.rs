//! A signed apt repository on the web server, and small packages for it.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use jiff::{Timestamp, ToSpan, fmt::rfc2822::DateTimePrinter};
use serde_json::{Value, json};

use super::{WebServer, sha256};
use crate::lab::{Command, Lab, tools};

const PROGRAMS: tools::Programs = &[
    ("gpg", "gpg"),
    ("gpg-agent", "gpg-agent"),
    ("dpkg-scanpackages", "dpkg-dev"),
];
const KEY: &str = "/etc/apt/keyrings/lab.asc";

/// A package that is yet to be built.
pub struct Deb {
    name: String,
    control: String,
    files: Vec<(String, Vec<u8>)>,
}

impl Deb {
    pub fn new(name: &str, version: &str) -> Self {
        Self {
            name: format!("{name}_{version}"),
            control: format!(
                "Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: Refit\nDescription: for tests\n"
            ),
            files: Vec::new(),
        }
    }

    /// A line of its control file, such as `Depends: a`.
    pub fn field(mut self, line: &str) -> Self {
        self.control += &format!("{line}\n");
        self
    }

    /// One in `/etc` is a config file.
    pub fn file(mut self, path: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.files
            .push((path.trim_start_matches('/').to_owned(), contents.into()));
        self
    }

    /// A maintainer script, such as `postinst`.
    pub fn script(self, name: &str, body: &str) -> Self {
        self.file(
            &format!("DEBIAN/{name}"),
            format!("#!/bin/sh\nset -e\n{body}\n"),
        )
    }

    /// A service, which its scripts treat as debhelper's do.
    pub fn service(self, name: &str, command: &str) -> Self {
        let unit =
            format!("[Service]\nExecStart={command}\n[Install]\nWantedBy=multi-user.target\n");
        self.file(&format!("/lib/systemd/system/{name}"), unit)
            .script("postinst", &format!("deb-systemd-helper enable {name}; systemctl daemon-reload; deb-systemd-invoke restart {name}"))
            .script("prerm", &format!("[ $1 != remove ] || deb-systemd-invoke stop {name}"))
            .script("postrm", &format!("[ $1 != purge ] || deb-systemd-helper purge {name}"))
    }

    fn unpack(&self, root: &Path) -> Result<()> {
        let configs = self
            .files
            .iter()
            .filter(|(path, _)| path.starts_with("etc/"));
        let conffiles: String = configs.map(|(path, _)| format!("/{path}\n")).collect();
        let own = [
            ("DEBIAN/control", self.control.as_bytes()),
            ("DEBIAN/conffiles", conffiles.as_bytes()),
        ];
        for (name, contents) in self
            .files
            .iter()
            .map(|(path, text)| (&**path, &**text))
            .chain(own)
        {
            let (path, is_program) = (
                root.join(name),
                contents.starts_with(b"#!") || name.contains("bin/"),
            );
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            fs::write(&path, contents)?;
            fs::set_permissions(
                path,
                fs::Permissions::from_mode(if is_program { 0o755 } else { 0o644 }),
            )?;
        }
        Ok(())
    }
}

pub struct Repository<'a> {
    lab: &'a Lab,
    directory: PathBuf,
    url: String,
    key: String,
}

impl Lab {
    fn gpg(&self) -> Command {
        self.command("gpg")
            .args(["--batch", "--yes", "--homedir"])
            .arg(self.dir().join("gnupg"))
    }

    pub async fn repository(&self, server: &WebServer) -> Result<Repository<'_>> {
        tools::install(PROGRAMS)?;
        let directory = server.root().join("apt");
        fs::create_dir_all(&directory)?;
        fs::create_dir_all(self.dir().join("gnupg"))?;
        // A VM's clock may be a little behind.
        let then = format!(
            "--faked-system-time={}",
            (Timestamp::now() - 1.hour()).as_second()
        );
        let generate = [
            &then,
            "--passphrase=",
            "--quick-generate-key",
            "lab",
            "ed25519",
            "sign",
            "never",
        ];
        self.gpg().args(generate).run().await?;
        let key = self.gpg().args(["--armor", "--export"]).run().await?;
        Ok(Repository {
            lab: self,
            directory,
            url: server.url("apt"),
            key,
        })
    }
}

impl Repository<'_> {
    /// Entries of `spec.files` that make this a node's only repository.
    pub fn files(&self) -> Vec<Value> {
        vec![
            json!({"path": "/etc/apt/sources.list", "absent": true}),
            json!({"path": "/etc/apt/sources.list.d/lab.list", "text": format!("deb [signed-by={KEY}] {} ./\n", self.url)}),
            json!({"path": KEY, "text": self.key}),
        ]
    }

    /// Builds a package, and returns its file. It is not in the repository.
    pub async fn build(&self, deb: &Deb) -> Result<PathBuf> {
        let (root, file) = (
            tempfile::tempdir_in(self.lab.dir())?,
            self.lab.dir().join(format!("{}.deb", deb.name)),
        );
        deb.unpack(root.path())?;
        let build = self
            .lab
            .command("dpkg-deb")
            .args(["--build", "-Zgzip", "-z1"]);
        build.args([root.path(), &file]).run().await.map(|_| file)
    }

    pub async fn add(&self, debs: &[Deb]) -> Result<()> {
        let mut files = Vec::new();
        for deb in debs {
            files.push(self.build(deb).await?);
        }
        self.add_files(&files).await
    }

    /// Drops packages, as a mirror drops old versions. The index changes with the next addition.
    pub fn remove(&self, debs: &[Deb]) -> Result<()> {
        for deb in debs {
            fs::remove_file(self.directory.join(format!("{}.deb", deb.name)))?;
        }
        Ok(())
    }

    pub async fn add_files(&self, files: &[PathBuf]) -> Result<()> {
        for file in files {
            fs::copy(
                file,
                self.directory.join(file.file_name().unwrap_or_default()),
            )?;
        }
        let scan = self.lab.command("env").arg("--chdir").arg(&self.directory);
        let index = scan
            .args(["dpkg-scanpackages", "--multiversion", "."])
            .run()
            .await?;
        let date =
            DateTimePrinter::new().timestamp_to_rfc9110_string(&(Timestamp::now() - 1.hour()))?;
        let release = format!(
            "Date: {date}\nSHA256:\n {} {} Packages\n",
            sha256(&index),
            index.len()
        );
        let signed = self
            .lab
            .gpg()
            .arg("--clearsign")
            .stdin(release)
            .run()
            .await?;
        fs::write(self.directory.join("Packages"), index)?;
        Ok(fs::write(self.directory.join("InRelease"), signed)?)
    }
}
