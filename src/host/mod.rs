//! What is Linux, and not RDMA. Of `verbs` it uses only `probe`, which keeps no state.
//!
//! | Module | Job |
//! |---|---|
//! | `system` | errors of C calls, descriptors, clocks, and holding off `pthread_cancel` |
//! | `sigpipe` | keeping soft iWARP's SIGPIPE from the program |
//! | `waiter` | an object's epoll set, with its timer and its waker |
//! | `process`, `mappings` | noticing a fork, and what a child shares with its parent |
//! | `address`, `lookup`, `interfaces` | socket addresses, names, and the interfaces that have them |
//! | `watch` | news by netlink that a listener's address may have moved |
//! | `mlock` | keeping a region's pages mapped |
//! | `sharing` | handing connect requests to the servers that share a port |
//! | `diagnosis` | why setting up failed, and the cure |

pub mod address;
pub mod diagnosis;
pub mod interfaces;
pub mod lookup;
pub mod mappings;
pub mod mlock;
pub mod process;
pub mod sharing;
pub mod sigpipe;
pub mod system;
pub mod waiter;
pub mod watch;
