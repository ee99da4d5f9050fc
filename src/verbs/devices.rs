//! The devices that an object has open, and what its endpoints take of them.
//!
//! A server opens each device for itself and keeps it, so its regions stay registered and the device's
//! asynchronous events are its own to read. A client uses the context that librdmacm has for the whole
//! process, as a device has room for far fewer contexts than connections. On the device of its pool an object
//! uses the pool's context and PD.

use super::cm::{CmId, device_at};
use super::completions::{Completions, Remains};
use super::context::{Context, OpenContext, Opener};
use super::endpoint::{Endpoint, deregister};
use super::failures::Failures;
use super::limits::{Limits, QpCaps};
use super::pd::{Pd, ThreadDomain};
use super::pool;
use super::qp::Qp;
use super::quirks::{FIRST_SKIP, HARDWARE_SKIP, INLINE_SIZES, MOST_SKIP, Quirks};
use super::regions;
use crate::fabric::{Capacities, QpInfo, Regions, Span};
use crate::host::address::is_link_local;
use crate::host::diagnosis::{self, locked};
use crate::host::interfaces;
use crate::host::waiter::{Source, Waiter};
use crate::memory::Counted;
use crate::regions::MAX_DEVICES;
use crate::{Error, Result};
use core::ptr;
use rdma_sys::ibv_qp_state::IBV_QPS_INIT;

struct Device {
    context: OpenContext,
    /// The PD of the regions, which the endpoints that lend share.
    pd: Option<Pd>,
    /// None until the first endpoint. Each takes a doorbell, and those are scarce.
    thread_domain: Option<ThreadDomain>,
}

impl Device {
    /// Registers the regions that it lacks, under this index in their table.
    fn register(&mut self, regions: &Regions, index: usize, limits: Limits) -> Result {
        let pd = self.pd.take().map_or_else(|| Pd::new(&self.context), Ok)?;
        regions::register_missing(regions, index, self.pd.insert(pd), limits.max_mr_size)
    }
}

/// Those of `all` contexts that an address of this machine leads to. A link-local one does not count, as every
/// interface that is up has one. Where a sandbox hides the addresses, any device may have one.
pub fn with_addresses<'a>(all: &[&'a Context]) -> heapless::Vec<&'a Context, MAX_DEVICES> {
    if !interfaces::can_list() {
        return all.iter().copied().take(MAX_DEVICES).collect();
    }
    let mut chosen = heapless::Vec::new();
    interfaces::find(|_, address| {
        let name = Some(address).filter(|&address| !is_link_local(address)).and_then(device_at)?;
        let context = all.iter().find(|context| name == context.name())?;
        // The search ends when the list is full.
        if chosen.contains(context) { None } else { chosen.push(*context).err() }
    });
    chosen
}

/// Makes a QP with the largest inline size that works. `refused` counts the sizes that a device has refused.
fn with_most_inline(refused: &mut usize, create: impl Fn(u32) -> Result<Qp>) -> Result<Qp> {
    let mut index = *refused;
    loop {
        match create(INLINE_SIZES[index]) {
            Err(_) if index + 1 < INLINE_SIZES.len() => index += 1,
            result => return result.inspect(|_| *refused = index),
        }
    }
}

/// An endpoint's buffers. Only `exposed` is open to the peer.
#[derive(Clone, Copy)]
pub struct Spans {
    pub local: Span,
    pub exposed: Option<Span>,
}

pub struct Devices {
    table: [Option<Device>; MAX_DEVICES],
    pub completions: Completions,
    failures: Failures,
    pub pool: Option<Counted<pool::Shared>>,
    /// The object's own regions, and whether it has those or a pool.
    regions: Option<Regions>,
    lends: bool,
    is_server: bool,
    caps: QpCaps,
    /// How many of the inline sizes a device has refused.
    refused_inline: usize,
    /// How often a client's host has taken a QP number for stale.
    stale_rejects: u32,
    /// A bit for each device that has asynchronous events.
    unread: u32,
}

impl Devices {
    #[inline(always)]
    pub fn new(pool: Option<Counted<pool::Shared>>) -> Self {
        Self {
            // As constants, the tables are not first built on the stack.
            table: const { [const { None }; _] },
            completions: const { Completions::new() },
            failures: Failures::new(),
            pool,
            regions: None,
            lends: false,
            is_server: false,
            caps: QpCaps { qps: 0, sends: 0, receives: 0 },
            refused_inline: 0,
            stale_rejects: 0,
            unread: 0,
        }
    }

    /// Takes note of what the object's endpoints will need.
    pub fn configure(&mut self, capacities: &Capacities, is_server: bool, waiter: &Waiter) -> Result {
        self.pool.as_deref().map_or(Ok(()), pool::Shared::check)?;
        if capacities.sends != self.caps.sends {
            self.completions.retire(waiter);
        }
        self.caps = QpCaps { qps: capacities.qps, sends: capacities.sends, receives: capacities.receives };
        self.regions = capacities.regions.clone().filter(|regions| !regions.is_pool());
        self.lends = capacities.regions.is_some();
        self.is_server = is_server;
        self.failures.configure(capacities)
    }

    /// The index, in the table of regions, of the device at `index`. A client or a pool has only one.
    fn in_regions(&self, index: usize) -> usize {
        if self.is_server && self.pool.is_none() { index } else { 0 }
    }

    /// The bytes that the regions have yet to pin on a device, which may not be open.
    fn missing_bytes(&self, index: Option<usize>) -> u64 {
        let device = index.map(|index| self.in_regions(index));
        self.regions.as_ref().map_or(0, |regions| regions::missing_bytes(regions, device))
    }

    /// The number of the object's slots.
    pub fn slots(&self) -> u16 {
        self.caps.qps as u16
    }

    /// The READs that may be in flight on an endpoint, which lends if there are any.
    pub fn reads(&self, endpoint: &Endpoint, limits: Limits) -> u8 {
        match (self.lends && !self.misses_pool(endpoint), endpoint.is_served) {
            (false, _) => 0,
            (true, true) => endpoint.reads.min(limits.server_reads),
            (true, false) => limits.client_reads,
        }
    }

    /// Whether the object has a pool, and the endpoint is on another device.
    fn misses_pool(&self, endpoint: &Endpoint) -> bool {
        self.pool.as_ref().is_some_and(|pool| !endpoint.id.context().is_ok_and(|context| pool.is_on(context)))
    }

    /// Gets a server ready for clients on the device of `listener`, or if that has none on every device that has
    /// an address. Any other is opened for its first client.
    pub fn prepare(&mut self, listener: &CmId, waiter: &Waiter) -> Result {
        match listener.context() {
            Ok(context) => self.prepare_all(&[context], &[context], waiter),
            Err(_) => Context::with_all(|all| self.prepare_all(all, &with_addresses(all), waiter)),
        }
    }

    /// Fails unless one of `all` can hold the server's QPs, and each of the `chosen` that can holds its regions.
    fn prepare_all(&mut self, all: &[&Context], chosen: &[&Context], waiter: &Waiter) -> Result {
        let caps = self.caps;
        let fit = |context| Limits::of(context).and_then(|limits| limits.cq_sizes(caps).map(|_| limits));
        let Some(any) = all.iter().copied().map(fit).reduce(Result::or) else {
            return if diagnosis::awaits_a_device() { Ok(()) } else { Err(diagnosis::explain(Error::NoDevice)) };
        };
        any?;
        let lends = |limits: &Limits| limits.server_reads > 0;
        for (done, &context) in chosen.iter().enumerate() {
            let Ok(limits) = fit(context) else { continue };
            let index = self.find(context, waiter)?;
            let in_regions = self.in_regions(index);
            if lends(&limits)
                && let Some(regions) = &self.regions
                && let Some(device) = &mut self.table[index]
                && let Err(error) = device.register(regions, in_regions, limits)
            {
                let rest = chosen[done..].iter().filter(|context| fit(context).is_ok_and(|limits| lends(&limits)));
                let missing = rest.map(|context| self.missing_bytes(self.position(context))).sum();
                return Err(locked::explain(error, missing, 0));
            }
        }
        Ok(())
    }

    /// The index of the device that librdmacm has open as `shared`.
    fn position(&self, shared: &Context) -> Option<usize> {
        let is_it = |device: &Device| ptr::eq(device.context.device(), shared.device()) && device.context.is_usable();
        self.table.iter().position(|entry| entry.as_ref().is_some_and(is_it))
    }

    /// The same, but opens the device if need be.
    fn find(&mut self, shared: &Context, waiter: &Waiter) -> Result<usize> {
        if let Some(index) = self.position(shared) {
            return Ok(index);
        }
        // What is of no more use goes first, with the memory that it locks.
        (0..MAX_DEVICES).for_each(|index| self.close_if_spent(index, waiter));
        let index = (self.table.iter().position(Option::is_none))
            .or_else(|| (0..MAX_DEVICES).find(|&index| self.idle(index).is_some()))
            .ok_or(Error::State("clients on over 32 devices; use a server for each device"))?;
        self.close_if_idle(index, waiter);
        let pool = self.pool.as_deref().filter(|pool| pool.is_on(shared));
        let context = if let Some(pool) = pool {
            pool.check()?;
            // SAFETY: the object keeps its pool.
            unsafe { OpenContext::share(&pool.context, Opener::Pool) }
        } else if self.is_server || shared.refuses_commands() {
            OpenContext::new(shared).map_err(diagnosis::explain)?
        } else {
            // SAFETY: the endpoint's CM id keeps it open, and a client closes its device before that id.
            unsafe { OpenContext::share(shared, Opener::Librdmacm) }
        };
        // SAFETY: the object keeps its pool, and leaves that PD alone when it closes the device.
        let pd = pool.map(|pool| unsafe { pool.pd.alias() });
        let watched = context.async_fd().map_or(Ok(()), |fd| waiter.add(fd, Source::Device(index)));
        self.table[index] = Some(Device { context, pd, thread_domain: None });
        watched.inspect_err(|_| self.close_if_idle(index, waiter))?;
        Ok(index)
    }

    /// The device at `index`, if it has no endpoints.
    fn idle(&self, index: usize) -> Option<&Device> {
        self.table[index].as_ref().filter(|device| !self.completions.has_endpoints_on(&device.context))
    }

    /// Closes an idle device, unless a server can still use it.
    fn close_if_spent(&mut self, index: usize, waiter: &Waiter) {
        if self.idle(index).is_some_and(|device| !self.is_server || !device.context.is_usable()) {
            self.close_if_idle(index, waiter);
        }
    }

    fn close_if_idle(&mut self, index: usize, waiter: &Waiter) {
        let is_idle = self.idle(index).is_some();
        let Some(device) = self.table[index].take_if(|_| is_idle) else { return };
        self.unread &= !(1 << index);
        self.completions.close(&device.context, waiter);
        // SAFETY: its endpoints and its CQ have gone. The rest goes here, each before what it was made from.
        unsafe {
            if let Some(thread_domain) = device.thread_domain {
                thread_domain.destroy();
            }
            if let Some(pd) = device.pd.filter(|_| device.context.opener != Opener::Pool) {
                self.deregister_regions(index);
                pd.destroy();
            }
            device.context.async_fd().inspect(|&fd| waiter.remove(fd));
            device.context.close();
        }
    }

    /// Takes the regions from a device. False if it refused for one.
    fn deregister_regions(&self, index: usize) -> bool {
        self.regions.as_ref().is_none_or(|regions| regions::deregister_from(0, regions, self.in_regions(index)))
    }

    /// Gives an endpoint its QP and its MRs. After a failure it may have some, and must be closed.
    pub fn open(&mut self, endpoint: &mut Endpoint, slot: u16, spans: Spans, waiter: &Waiter) -> Result<QpInfo> {
        if !self.is_server && self.misses_pool(endpoint) {
            return Err(Error::PoolElsewhere);
        }
        let limits = Limits::of(endpoint.id.context()?)?;
        let cq_sizes = limits.cq_sizes(self.caps)?;
        endpoint.reads = self.reads(endpoint, limits);
        let index = self.find(endpoint.id.context()?, waiter)?;
        let in_regions = self.in_regions(index);
        let mut open = || {
            let device = self.table[index].as_mut().ok_or(Error::DeviceLost)?;
            let lends = endpoint.reads > 0;
            if let Some(regions) = self.regions.as_ref().filter(|_| lends) {
                device.register(regions, in_regions, limits)?;
            }
            let cq = self.completions.acquire(&device.context, cq_sizes, waiter)?;
            endpoint.cq = Some(cq as u8);
            device.thread_domain = device.thread_domain.take().or_else(|| ThreadDomain::new(&device.context));
            endpoint.own_pd = if lends { None } else { Some(Pd::new(&device.context)?) };
            let shared = device.pd.as_ref();
            let pd = endpoint.pd(shared)?;
            endpoint.parent_domain = device.thread_domain.as_ref().and_then(|thread| thread.parent_domain(pd));

            let lkey = endpoint.register_local(shared, spans.local)?;
            let exposed = spans.exposed.map(|span| endpoint.expose(shared, span)).transpose()?.unwrap_or_default();
            let pd = endpoint.pd(shared)?;
            let pd = endpoint.parent_domain.as_ref().unwrap_or(pd);
            let cq = self.completions.cq(cq).ok_or(Error::DeviceLost)?;
            let qp = with_most_inline(&mut self.refused_inline, |inline| Qp::new(pd, cq, self.caps, inline))?;
            if device.context.async_fd().is_some() {
                self.failures.watch(&qp, slot.into());
            }
            let qp = endpoint.qp.insert(qp);
            (qp.lkey, qp.raises_sigpipe) = (lkey, limits.quirks.raises_sigpipe);
            endpoint.advance(&[IBV_QPS_INIT], 0)?;
            Ok(QpInfo { exposed, device: in_regions })
        };
        let result = open().map_err(|error| self.explain_shortage(error, endpoint, index, spans));
        result.inspect_err(|_| self.close_if_spent(index, waiter))
    }

    /// The error for an endpoint that did not get its QP or its MRs on the device at `index`.
    fn explain_shortage(&self, error: Error, endpoint: &Endpoint, index: usize, spans: Spans) -> Error {
        let local = locked::pages(spans.local);
        let exposed = spans.exposed.map_or(0, locked::pages);
        let mut missing = if endpoint.reads > 0 { self.missing_bytes(Some(index)) } else { 0 };
        missing += if endpoint.local.is_none() { local } else { 0 };
        missing += if endpoint.exposed.is_none() { exposed } else { 0 };
        // A limit that takes only this endpoint would fail again with the next.
        let vacant = self.caps.qps.saturating_sub(self.completions.endpoints() + u32::from(endpoint.cq.is_none()));
        locked::explain(error, missing, u64::from(vacant) * (local + exposed))
    }

    fn shared_pd(&self, index: usize) -> Option<&Pd> {
        self.table[index].as_ref()?.pd.as_ref()
    }

    /// The index of the device of an endpoint that has a CQ.
    fn device_of(&self, endpoint: &Endpoint) -> Option<usize> {
        let cq = self.completions.cq(endpoint.cq?.into())?;
        self.table.iter().position(|entry| entry.as_ref().is_some_and(|device| cq.is_on(&device.context)))
    }

    /// Puts `local` in place of an open endpoint's local span.
    pub fn register(&mut self, endpoint: &mut Endpoint, local: Span) -> Result {
        let shared = self.device_of(endpoint).and_then(|index| self.shared_pd(index));
        let lkey =
            endpoint.register_local(shared, local).map_err(|error| locked::explain(error, locked::pages(local), 0))?;
        endpoint.qp.as_mut().ok_or(Error::Closed)?.lkey = lkey;
        Ok(())
    }

    /// Ends an endpoint's verbs objects. Gives `cause`, or what else the caller has to know. The CM id must go
    /// after this, as librdmacm may close the device with it.
    pub fn close(&mut self, endpoint: &mut Endpoint, cause: Error, waiter: &mut Waiter) -> Error {
        let Some(index) = self.device_of(endpoint) else { return cause };
        let (Some(device), Some(cq)) = (&self.table[index], endpoint.cq.map(usize::from)) else { return cause };
        let mut remains = Remains::Harmless;
        let mut is_stopped = true;
        if let Some(qp) = endpoint.qp.take() {
            endpoint.id.slot().inspect(|&slot| self.failures.forget(slot.into()));
            let quirks = Limits::of(&device.context).map_or(Quirks::default(), |limits| limits.quirks);
            // The client's host has old connections to this device's predecessor, likely with the next numbers too.
            if endpoint.is_served
                && cause == Error::Stale
                && let (Ok(pd), Some(cq)) = (endpoint.pd(device.pd.as_ref()), self.completions.cq(cq))
            {
                let soft_skip = FIRST_SKIP.saturating_mul(2u32.saturating_pow(self.stale_rejects)).min(MOST_SKIP);
                self.stale_rejects = self.stale_rejects.saturating_add(1);
                for _ in 0..if quirks.is_soft_roce { soft_skip } else { HARDWARE_SKIP } {
                    let Ok(unused) = Qp::new(pd, cq, QpCaps { qps: 1, sends: 1, receives: 1 }, 0) else { break };
                    unused.destroy();
                }
            }
            if quirks.is_soft_roce {
                qp.stop();
            }
            if quirks.trips_on_leftovers && self.completions.has_others(cq) && qp.stop() {
                // SAFETY: its own PD is emptied below, and left to it.
                unsafe { self.completions.linger(qp, endpoint.own_pd.is_some(), waiter) };
                remains = Remains::LingeringQp;
            } else {
                is_stopped = qp.destroy();
                if !is_stopped && let Some(pool) = &self.pool {
                    pool.await_readers();
                }
                remains = if quirks.trips_on_leftovers { Remains::FatalCompletions } else { Remains::Harmless };
            }
        }
        if let Some(parent) = endpoint.parent_domain.take_if(|_| is_stopped) {
            // SAFETY: only the QP was made in it.
            unsafe { parent.destroy() };
        }
        let mut is_released = is_stopped & deregister(&mut endpoint.local) & deregister(&mut endpoint.exposed);
        // A client's user may remap the memory before the next connect.
        is_released &= self.is_server || self.deregister_regions(index);
        if let Some(pd) = endpoint.own_pd.take().filter(|_| is_released && remains != Remains::LingeringQp) {
            // SAFETY: it is empty.
            unsafe { pd.destroy() };
        }
        let is_removed = !is_released && device.context.is_removed();
        let is_lost = device.context.is_lost;
        // A QP that would not go keeps its CQ and its device.
        if is_stopped || is_removed {
            if let Some(parent) = endpoint.parent_domain.take() {
                // SAFETY: the QP has gone with the device.
                unsafe { parent.destroy() };
            }
            self.completions.release(cq, &device.context, remains, waiter);
            self.close_if_spent(index, waiter);
        }
        if !is_released && !is_removed {
            Error::Unreleased
        } else if is_lost && !cause.is_goodbye() {
            Error::DeviceLost
        } else {
            cause
        }
    }

    pub fn on_readable(&mut self, index: usize) {
        self.unread |= 1 << index;
    }

    /// Another user of the pool has read asynchronous events, which may be of this object.
    pub fn on_pool_news(&mut self) {
        let is_pools = |device: &Device| device.context.opener == Opener::Pool;
        if let Some(index) = self.table.iter().position(|entry| entry.as_ref().is_some_and(is_pools)) {
            self.on_readable(index);
            self.failures.rewind();
        }
    }

    /// Reads asynchronous events, and gives a slot whose QP has failed. Some providers flush a failed QP only when
    /// they see its event, and some give no completion at all.
    pub fn next_failure(&mut self, waiter: &Waiter) -> Option<u16> {
        while self.unread != 0 {
            let index = self.unread.trailing_zeros() as usize;
            self.unread &= !(1 << index);
            let context = &mut self.table[index].as_mut()?.context;
            let pool = self.pool.as_deref().filter(|_| context.opener == Opener::Pool);
            let news = pool.map_or_else(|| context.read_events(), pool::Shared::read_events);
            if news.has_failed_qps {
                self.failures.rewind();
            }
            if news.is_lost {
                // The descriptor of a removed device stays readable.
                context.async_fd().inspect(|&fd| waiter.remove(fd));
                context.is_lost = true;
                self.close_if_spent(index, waiter);
            }
        }
        self.failures.take()
    }

    /// Ends everything. What a parent process or a stuck QP still uses loses only its descriptors, and such
    /// a QP keeps its pool for ever.
    pub fn end(&mut self, waiter: &Waiter) {
        for index in 0..MAX_DEVICES {
            if !waiter.is_inherited() {
                self.close_if_idle(index, waiter);
            }
            if let Some(device) = self.table[index].take() {
                if device.context.opener == Opener::Pool && !waiter.is_inherited() {
                    self.pool.iter().for_each(Counted::leak);
                }
                device.context.abandon();
            }
        }
        self.completions.abandon();
    }
}
