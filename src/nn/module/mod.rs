//! What a module is, and all that is done by walking its parameters.
pub(super) mod average;
pub(super) mod containers;
pub(super) mod copies;
pub(super) mod derivatives;
mod empty_names;
pub(super) mod flags;
pub(super) mod module_state;
pub(super) mod parts;
pub(super) mod plain;
pub(super) mod settings;
pub(super) mod state;
pub(super) mod summary;
pub(super) mod ties;
pub(super) mod to_device;
pub(super) mod to_dtype;
pub(super) mod traits;
