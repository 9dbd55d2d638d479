//! Looking up host names in a static program.
//!
//! Static glibc still loads each module that the host's `nsswitch.conf` names,
//! such as `myhostname` or `resolve`, and with it the host's own libc. That
//! crashes the process. Only `files` and `dns` are built in.

/// Keeps lookups to `/etc/hosts` and DNS. Call it before the first one.
pub fn load_no_modules() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    #[expect(unsafe_code, reason = "glibc offers no other switch")]
    {
        use std::{
            ffi::{c_char, c_int},
            sync::Once,
        };

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        static ONCE: Once = Once::new();
        ONCE.call_once(|| {
            // SAFETY: both are C strings that live for ever, and the signature is that of <nss.h>.
            if unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) } != 0 {
                tracing::warn!("cannot keep host name lookups to /etc/hosts and DNS");
            }
        });
    }
}
