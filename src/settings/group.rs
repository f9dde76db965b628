//! The macro that declares a group of settings, so that each setting is written in one place.

use std::any::Any;
use std::path::PathBuf;

use serde::de::DeserializeOwned;

/// What the rest of the crate needs to know about one setting.
pub(crate) struct Key {
    pub name: &'static str,
    pub trust: Trust,
    pub on_resume: OnResume,
    /// Reads the text of its environment variable.
    pub parse: fn(&str) -> toml::Value,
}

/// Whether a `corrobora.toml` that the user has not trusted may set it.
#[derive(PartialEq)]
pub(crate) enum Trust {
    Harmless,
    /// It could start a command, read other files, send data away or delete it.
    NeedsTrust,
}

/// Whether an experiment that is resumed may have another value for it.
#[derive(PartialEq)]
pub(crate) enum OnResume {
    MustMatch,
    /// It does not change a result, or the experiment accounts for it in another way.
    MayChange,
}

/// Declares a struct of optional settings, from rows of the form `name: Type = (Trust, OnResume);`.
///
/// The rows give the keys of `corrobora.toml`, the `CORROBORA_` variables, the layering, and the paths that are relative to a
/// config file. Fields after `and` are copied into the struct as they are.
macro_rules! setting_group {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $group:ident {
            $($(#[$field_attribute:meta])* $name:ident: $type:ty = ($trust:ident, $on_resume:ident);)+
        }
        $(and { $($other_fields:tt)+ })?
    ) => {
        #[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        $(#[$attribute])*
        $visibility struct $group {
            $($(#[$field_attribute])* pub(crate) $name: Option<$type>,)+
            $($($other_fields)+)?
        }

        impl $group {
            pub(crate) const KEYS: &[$crate::settings::group::Key] = &[$($crate::settings::group::Key {
                name: stringify!($name),
                trust: $crate::settings::group::Trust::$trust,
                on_resume: $crate::settings::group::OnResume::$on_resume,
                parse: $crate::settings::group::parse_variable::<$type>,
            }),+];

            /// Fills each unset setting from `lower`.
            pub(super) fn fill_from(&mut self, lower: &Self) {
                $(self.$name = self.$name.take().or_else(|| lower.$name.clone());)+
            }

            pub(super) fn paths(&mut self) -> Vec<&mut std::path::PathBuf> {
                [$($crate::settings::group::paths_in(&mut self.$name)),+].into_iter().flatten().collect()
            }
        }
    };
}
pub(super) use setting_group;

/// Reads a variable as text if `T` takes text, as a list with commas if it takes a list, and otherwise as a TOML value.
pub(super) fn parse_variable<T: DeserializeOwned>(text: &str) -> toml::Value {
    let list = Vec::from_iter(text.split(',').map(str::trim));
    let candidates = [toml::Value::from(text), list.into()];
    let accepted = candidates.into_iter().find(|value| value.clone().try_into::<T>().is_ok());
    accepted.unwrap_or_else(|| text.parse().unwrap_or_else(|_| text.into()))
}

/// The paths that a setting holds, if its type is a path or a list of paths.
pub(super) fn paths_in(setting: &mut dyn Any) -> &mut [PathBuf] {
    if setting.is::<Option<PathBuf>>() {
        return setting.downcast_mut::<Option<PathBuf>>().map_or(&mut [], Option::as_mut_slice);
    }
    setting.downcast_mut::<Option<Vec<PathBuf>>>().and_then(Option::as_deref_mut).unwrap_or_default()
}
