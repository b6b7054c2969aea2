//! The programs, on tiny models that the tests write. Nothing is downloaded.
mod chat;
mod classify;
mod embed;
mod folder;
mod hub;
mod template;
mod tokenizer;
