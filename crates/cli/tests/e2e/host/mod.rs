//! Tests that need the development host's programs or its speed.

mod load;
mod real_work;
mod standby;
