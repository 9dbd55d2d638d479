//! Inputs that go wrong in the field, from a file.

use super::{
    common::pitfalls::{Expected::*, in_pools},
    *,
};

#[test]
fn offline() {
    for (name, manifests, expected) in in_pools() {
        println!("{manifests}");
        let repository = Repository::with(manifests);
        let validated = repository.refit("validate -f a.yaml");
        let args = format!("-f a.yaml --pool {name}");
        match expected {
            Renders(is_right, warnings) => {
                let (_, config) = repository.render(&args);
                assert!(is_right(&config), "{config:#?}");
                assert_eq!(
                    (validated.code, validated.stderr.is_empty()),
                    (0, warnings.is_empty()),
                    "{validated:#?}"
                );
                assert_says(&validated.stderr, warnings);
            }
            Degrades(words) | Rejected(words, _) => {
                assert_refused(&validated, words);
                assert_refused(&repository.refit(&format!("render {args}")), words);
            }
        }
    }
    let idle = Repository::with(pool("idle", "maxUnavailable: 0")).refit("validate -f a.yaml");
    assert_eq!(idle.code, 0);
    assert_says(&idle.stderr, &["0 acts as 1"]);
}
