//! Keeps docs/reference.md true.
