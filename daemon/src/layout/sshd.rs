//! What sshd will make of its files. The first value of a setting holds, and drop-ins come first.

use anyhow::Result;
use refit_proto::text::some_of;

use crate::view::View;

const DIRECTORY: &str = "/etc/ssh/sshd_config.d";

/// The settings whose lines add up.
const LISTS: &str = "acceptenv allowgroups allowusers denygroups denyusers hostcertificate hostkey \
    include listenaddress port subsystem";

struct Setting {
    path: String,
    key: String,
    value: String,
}

/// The settings that hold for every connection, in the order in which sshd reads them.
fn settings(view: &View) -> Result<Vec<Setting>> {
    let names = view.list(DIRECTORY)?.into_iter();
    let drop_ins = names.filter(|name| name.ends_with(".conf"));
    let drop_ins = drop_ins.map(|name| format!("{DIRECTORY}/{name}"));
    let mut settings = Vec::new();
    for path in drop_ins.chain(["/etc/ssh/sshd_config".to_owned()]) {
        let text = view.text(&path)?.unwrap_or_default();
        let lines = text
            .lines()
            .map(str::trim)
            .filter(|line| !line.starts_with('#'));
        let lines = lines.filter_map(|line| line.split_once([' ', '\t', '=']));
        let global = lines.take_while(|(key, _)| !key.eq_ignore_ascii_case("Match"));
        settings.extend(global.map(|(key, value)| Setting {
            path: path.clone(),
            key: key.to_owned(),
            value: value.trim_start_matches([' ', '\t', '=']).to_owned(),
        }));
    }
    Ok(settings)
}

fn first<'a>(settings: &'a [Setting], key: &str) -> Option<&'a Setting> {
    settings
        .iter()
        .find(|setting| setting.key.eq_ignore_ascii_case(key))
}

/// A note if sshd looks for keys elsewhere.
pub fn authorized_keys(view: &View) -> Result<Option<String>> {
    let settings = settings(view)?;
    let is_usual = |place: &str| {
        place.trim_start_matches("%h/").trim_start_matches("~/") == ".ssh/authorized_keys"
    };
    let other = first(&settings, "AuthorizedKeysFile")
        .filter(|setting| !setting.value.split([' ', '\t', '"']).any(is_usual));
    Ok(other.map(|Setting { path, .. }| format!(
        "sshAuthorizedKeys will not log in: AuthorizedKeysFile in {path} leaves out .ssh/authorized_keys; add that, or put the keys in a file that it names"
    )))
}

/// A note if an earlier file overrides what a drop-in of the config sets.
pub fn overridden(view: &View) -> Result<Option<String>> {
    let is_ours = |path: &String| path.starts_with(DIRECTORY) && view.wants.contains_key(path);
    if !view.wants.keys().any(is_ours) {
        return Ok(None);
    }
    let settings = settings(view)?;
    let is_list = |key: &str| LISTS.split(' ').any(|list| list.eq_ignore_ascii_case(key));
    let ours = settings
        .iter()
        .filter(|setting| is_ours(&setting.path) && !is_list(&setting.key));
    let lost = ours.filter_map(|own| {
        let first = first(&settings, &own.key).filter(|setting| setting.value != own.value)?;
        Some(format!("{} of {} from {}", own.key, own.path, first.path))
    });
    let lost = some_of(lost, 3);
    Ok((!lost.is_empty()).then(|| {
        format!("sshd keeps a setting's first value, so it takes {lost}; give the file a name that sorts earlier")
    }))
}
