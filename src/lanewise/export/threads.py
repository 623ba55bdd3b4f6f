"""The CPU's run-time support where there is no Python: the backend's pool on POSIX threads, and a block of memory.

All the exports of a program share one state, and so one set of threads.
"""

from __future__ import annotations

from enum import IntEnum

from lanewise import options
from lanewise.backends.cpu.backend import CHUNKS_PER_THREAD
from lanewise.backends.cpu.pool_code import Own, PoolWriter, Shared
from lanewise.backends.cpu.status import State
from lanewise.backends.cpu.target import Target
from lanewise.backends.cpu.writer import I32, PTR, VOID, Operand
from lanewise.export.code import Code, Module, Value, Variable, whole

PAGE = 4096
STATE = "lanewise_state_1"
"""Objects from other releases may be linked with this one, so a change to the state's use needs a new name."""
_SEMAPHORE_WORDS, _SET_WORDS, _MASK_WORDS = 4, 16, 64
_MOST_KEPT_BYTES, _HUGE_PAGE_BYTES = 256 << 20, 4 << 20
_MADV_HUGEPAGE, _SIG_SETMASK, _RTLD_LAZY_NOLOAD_NODELETE = 14, 2, 0x1005


class Field(IntEnum):
    """The words of the state."""

    THREADS = 0
    IS_BUSY = 16
    WORKERS = 17
    PROCESS = 18
    SPARE = 32
    TURNSTILE = 48
    POOL = 64
    SEMAPHORES = POOL + Shared.WORKERS + Own.SIZE * options.MAX_THREADS
    SIZE = SEMAPHORES + _SEMAPHORE_WORDS * options.MAX_THREADS


def field(code: Code, which: Field) -> Value:
    return code.address_of(f"@{STATE}") + 8 * which


class _Pool(PoolWriter):
    """The pool without Python. Its locks are semaphores, and there are no signals to look for."""

    def _must_stop(self, block: Operand) -> Operand:
        return self.compare("ne", self._peek(block), State.RUNNING.value)

    def _acquire(self, lock: Operand, microseconds: int = -1) -> Operand:
        self.begin(again := self.fresh("again"))
        self.require(had := self.compare("eq", self.call(I32, "sem_wait", lock), 0), again)
        return had

    def _release(self, lock: Operand) -> None:
        self.call(I32, "sem_post", lock)

    def poll(self) -> str:
        stop = self._must_stop(Operand(PTR, "%block"))
        return self.finish("define zeroext i1 @poll(ptr %block) nounwind").replace("ret void", f"ret {stop}")


def write_support(module: Module, target: Target) -> None:
    """Define `@.launch`, `@.poll`, `@.threads`, `@.take` and `@.give`."""
    pool = _Pool(target)
    for text in (pool.poll(), pool.dispatch(), pool.work()):
        text = text.replace("define ", "define internal ", 1).replace(" @", " @.", 1)
        module.parts.append(text.replace("nounwind", module.attributes, 1))
    for write in (_threads, _start_workers, _launch, _take, _give):
        write(Code(module))


def _threads(code: Code) -> None:
    """Define `@.threads`, which counts the threads as `options.threads` does, and keeps its first answer."""
    count, place = Variable(code), field(code, Field.THREADS)
    count.value = code.peek(place)
    with code.if_(count.value == 0):
        with code.if_(text := code.external("getenv", code.string("LANEWISE_THREADS"))):
            count.value = code.external("strtol", text, 0, 10)
        with code.if_(count.value < 1):
            count.value, mask = 0, code.record([0] * _MASK_WORDS)
            code.external("sched_getaffinity", 0, 8 * _MASK_WORDS, mask, result=I32)
            with code.each(64 * _MASK_WORDS) as k:
                count.value += code.get(mask, k >> 6) >> (k & 63) & 1
        # The first answer stands, since memory has been sized by it.
        count.value = code.most(1, code.least(count.value, options.MAX_THREADS))
        code.do(f"cmpxchg {code.pointer(place)}, i64 0, {code.operand(count.value)} seq_cst seq_cst")
        count.value = code.peek(place)
    code.define(".threads", count.value)


def _start_workers(code: Code) -> None:
    """Up to so many, or as many as the system allows. It gives how many there are."""
    (wanted,), pool, count = code.parameters(1), field(code, Field.POOL), field(code, Field.WORKERS)

    def semaphore(number: Value) -> Value:
        code.external("sem_init", place := field(code, Field.SEMAPHORES) + 8 * _SEMAPHORE_WORDS * number, 0, 0)
        return place

    process = code.external("getpid", result=I32)
    with code.if_(process != code.get(field(code, Field.PROCESS))):  # A fork leaves the workers behind.
        code.put(field(code, Field.PROCESS), 0, process)
        code.put(count, 0, 0)
        code.put(pool, Shared.GATE, 0)
        code.put(pool, Shared.DONE_LOCK, semaphore(0))
        _stay_loaded(code)
    with code.if_(code.get(count) < wanted):
        # The program's signals are for its own threads.
        mask, thread = code.room(_SET_WORDS), code.room(1)
        code.external("pthread_sigmask", _SIG_SETMASK, code.record([-1] * _SET_WORDS), mask, result=I32)
        code.begin("another")
        number = code.get(count) + 1
        own = pool + 8 * (Shared.WORKERS + Own.SIZE * (number - 1))
        for k, value in {Own.POOL: pool, Own.NUMBER: number, Own.LOCK: semaphore(number), Own.IS_ASLEEP: 0}.items():
            code.put(own, k, value)
        with code.if_(code.external("pthread_create", thread, 0, code.address_of("@.work"), own, result=I32) == 0):
            code.external("pthread_detach", code.get(thread), result=I32)
            code.put(count, 0, number)
            code.go_unless(number == wanted, "another")
        code.external("pthread_sigmask", _SIG_SETMASK, mask, 0, result=I32)
    code.define(".start_workers", code.get(count))


def _stay_loaded(code: Code) -> None:
    """The workers never leave this code, so `dlclose` must not unmap a library that holds it."""
    if code.module.explains:  # Python has loaded it, and keeps it.
        return
    code.module.parts.append("declare extern_weak i32 @dladdr(i64, i64)")
    code.module.parts.append("declare extern_weak i64 @dlsym(i64, i64)")
    code.module.declared.add("declare i64 @dlsym(i64, i64)")
    about = code.room(4)
    with code.if_(code.address_of("@dladdr")), code.if_(code.address_of("@dlsym")):
        with code.if_(code.invoke("@dladdr", code.address_of("@.work"), about, result=I32)):
            # By name, because a static link warns of any reference to it.
            with code.if_(reopen := code.invoke("@dlsym", 0, code.string("dlopen"))):
                code.invoke(reopen, code.get(about), _RTLD_LAZY_NOLOAD_NODELETE)


def _launch(code: Code) -> None:
    """As `CpuExecutable._share`, and then on this thread alone."""
    kernel, block, units, short_job, short_chunk, least, together, scratch, step = code.parameters(9)
    code.go_unless(units > short_job, "alone")
    threads = code.least(code.invoke("@.threads"), units // short_chunk)
    code.go_unless(threads >= least, "alone")
    code.go_unless(code.atomic("xchg", busy := field(code, Field.IS_BUSY), 1) == 0, "alone")
    helpers = code.least(code.invoke("@.start_workers", threads - 1), threads - 1)
    with code.if_(helpers):
        chunk = code.most(units // (threads * CHUNKS_PER_THREAD), short_chunk)
        chunk = code.most(chunk, code.least(together, whole(units, threads)))
        pool = code.pointer(field(code, Field.POOL))
        code.invoke("@.dispatch", pool, kernel, block, units, chunk, helpers, scratch, step, result=VOID)
    code.publish(busy, 0)
    code.go_unless(helpers == 0, "done")
    code.begin("alone")
    code.invoke(kernel, code.pointer(block), code.pointer(scratch), 0, units, result=VOID)
    code.begin("done")
    code.define(".launch")


def _take(code: Code) -> None:
    """Whole pages, or 0. The page before them has their size. Fresh ones are slow to touch, so a block is kept."""
    (size,), block = code.parameters(1), Variable(code)
    block.value = code.atomic("xchg", field(code, Field.SPARE), 0)
    with code.if_(block.value):
        code.go_unless(code.get(block.value) < size, "found")
        code.external("free", block.value, result=VOID)
    rounded = whole(size, PAGE) * PAGE
    block.value = code.external("aligned_alloc", PAGE, rounded + PAGE)
    with code.if_(block.value):
        with code.if_(size >= _HUGE_PAGE_BYTES):
            code.external("madvise", block.value, rounded + PAGE, _MADV_HUGEPAGE, result=I32)
        code.put(block.value, 0, rounded)
    code.begin("found")
    code.define(".take", code.choose(block.value, block.value + PAGE, 0))


def _give(code: Code) -> None:
    block = Variable(code)
    block.value = code.parameters(1)[0] - PAGE
    with code.if_(code.get(block.value) <= _MOST_KEPT_BYTES):
        block.value = code.atomic("xchg", field(code, Field.SPARE), block.value)
    code.external("free", block.value, result=VOID)
    code.define(".give")
