//! Runs tasks on one host: request, grant, sandbox, result.
