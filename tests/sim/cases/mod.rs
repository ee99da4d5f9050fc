//! Single cases, each on a few seeds of the network's order.

mod connects;
mod load;
mod loans;
mod misuse;
mod rig;
mod slow_work;
mod timeouts;
