//! Inspects what a task made: bytes in, findings out.
