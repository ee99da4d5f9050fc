//! What particular devices do differently. docs/devices.md has a table.

use rdma_sys::ibv_device_attr;

/// What drivers give for their vendor, whatever the user has named the device.
const SOFT_ROCE: u32 = 0xff_ffff;
const SOFT_IWARP: u32 = 0x62_6d74;
const MELLANOX: u32 = 0x02c9;
const INTEL: u32 = 0x8086;
const QLOGIC: u32 = 0x1077;
const VMWARE: u32 = 0x15ad;

/// Inline bytes to ask for, in turn: a device refuses more than it has, and cannot be asked what that is.
pub const INLINE_SIZES: &[u32] = &[220, 96, 64, 48, 0];

/// The entries of the first CQ on a device, which hold a default server. Each further one has four times as many.
/// mlx5 adds an entry, rounds up to a power of two and pins the ring, and bnxt_re walks all of it at each close.
pub const FIRST_CQ: u64 = 2048;

/// The least size of an MR with relaxed ordering. Where mlx5's firmware cannot change that flag in a key, it misses
/// the driver's cache of keys, and small buffers would gain too little to pay for that at each connect.
pub const RELAXED_FROM: usize = 64 * 1024;

/// The QP numbers that a server passes over after a client's host took one for stale: at first, and at most.
pub const FIRST_SKIP: u32 = 64;
pub const MOST_SKIP: u32 = 512;
/// The same on hardware, where each number costs the serving thread two firmware commands.
pub const HARDWARE_SKIP: u32 = 4;

#[derive(Clone, Copy, Default)]
pub struct Quirks {
    /// Soft-RoCE may splice messages. It also destroys a QP only once none of its packets is queued, and a running
    /// one goes on resending meanwhile. On a congested network that takes 50 s, and the kernel then frees the QP
    /// while it is in use. So a QP is stopped first.
    pub is_soft_roce: bool,
    /// Soft iWARP raises SIGPIPE in a thread that posts, or destroys a QP, just as the peer leaves.
    pub raises_sigpipe: bool,
    /// qedr's poll crashes on a completion of a QP that has been destroyed.
    pub trips_on_leftovers: bool,
    /// pvrdma ignores an MR's iova, and mlx4 chooses its page size by the true address.
    pub ignores_iova: bool,
    /// irdma checks the size of a CQ, and then adds two entries and doubles it.
    pub doubles_cqs: bool,
}

impl Quirks {
    pub fn of(device: &ibv_device_attr) -> Self {
        let is_mlx4 =
            device.vendor_id == MELLANOX && matches!(device.vendor_part_id, 0x1002..=0x1010 | 0x6340..=0x676e);
        Self {
            is_soft_roce: device.vendor_id == SOFT_ROCE,
            raises_sigpipe: device.vendor_id == SOFT_IWARP,
            trips_on_leftovers: device.vendor_id == QLOGIC,
            ignores_iova: device.vendor_id == VMWARE || is_mlx4,
            doubles_cqs: device.vendor_id == INTEL,
        }
    }
}
