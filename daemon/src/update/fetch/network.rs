//! The proxy and the CAs that a node will have after an update. Its downloads may need them already.

use anyhow::Result;
use refit_proto::{
    paths::{PROXY_DROP_IN, UNIT_DIR},
    plan::is_trust_anchor,
};
use refit_support::proxy::Proxies;

use crate::{
    disk::Item,
    download::Network,
    machine::Machine,
    mailbox::Resolved,
    platform::kubernetes::{self, eviction},
    settings::Settings,
    store::{Entry, Record},
    update::Host,
    view::View,
};

pub fn of(
    &Host { store, machine }: &Host<impl Machine>,
    old: &Record,
    Resolved {
        config, contents, ..
    }: &Resolved,
) -> Result<Network> {
    let mut anchors = Vec::new();
    for (path, entry) in &config.paths {
        if let Entry::File {
            contents: digest, ..
        } = entry
            && is_trust_anchor(path)
        {
            anchors.push(store.read(digest, contents)?.into());
        }
    }
    let mut view = View::live(store);
    view.objects = contents.clone();
    for (path, managed) in old
        .paths
        .iter()
        .filter(|(path, _)| path.ends_with(PROXY_DROP_IN))
    {
        view.shared.insert(path.clone(), managed.original.clone());
    }
    for (name, unit) in &config.units {
        if let Some(Some(digest)) = unit.drop_ins.get(PROXY_DROP_IN) {
            let path = view.locate(&format!("{UNIT_DIR}/{name}.d/{PROXY_DROP_IN}"))?;
            view.shared.insert(path, Item::plain_file(digest));
        }
    }
    let settings = Settings::load(store.tree)?.kubelet;
    let kubelet = kubernetes::present(&view, &settings, |_| None)?;
    let of_kubelet = Proxies(kubelet.unwrap_or_default().proxies);
    // Only `refitd apply --root` has variables of its own.
    let proxies = Some(Proxies::of_this_process()).filter(|own| !own.0.is_empty());
    Ok(Network {
        proxies: proxies.unwrap_or(of_kubelet),
        anchors,
        floors: eviction::floors(store, machine)?,
    })
}
