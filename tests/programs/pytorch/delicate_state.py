"""As `changing_state.py`, for state that it would harm the program to put back carelessly."""

import collections
import mmap
import queue
import threading
import types
import weakref

import numpy as np
import torch
from parts import EFFECTS, Net, carrying, fit


def iterated_by_the_loop():
    """A deque that is emptied and filled again stops its iterators."""
    items = collections.deque([torch.ones(8)] * 12)
    model, train = carrying(items, lambda m: m.state[0], lambda m, h: m.state.__setitem__(0, h))
    batches = iter(items)

    def step(x, weight):
        next(batches)
        return train(x, weight)

    return model, step


def in_a_strict_dict():
    class Strict(dict):
        def __setitem__(self, key, value):
            EFFECTS.append(key)
            super().__setitem__(key, value)

        def refuse(self, *_):
            raise RuntimeError("Set its items one by one")

        __delitem__ = pop = update = clear = refuse

    state = Strict(h=torch.ones(8))
    return carrying(state, lambda m: m.state["h"], lambda m, h: m.state.__setitem__("h", h))


def in_a_set():
    def put(model, _):
        EFFECTS.append(len(model.state))
        model.state.add(len(model.state))

    return carrying(set(), lambda m: len(m.state), put)


def shared_with_a_process():
    """Its memory is also written from outside, here during every call, the replay too."""
    memory = mmap.mmap(-1, 8)
    calls = threading.Semaphore(0)

    def put(*_):
        memory[0] += 1
        calls.release()

    def step(x, weight):
        loss = train(x, weight)
        while calls.acquire(blocking=False):
            memory[0] -= 1
        EFFECTS.append(memory[0])
        return loss

    model, train = carrying(np.frombuffer(memory, np.uint8), lambda _: 0, put)
    return model, step


def queued_for_a_thread():
    """What the thread has taken must not come back. Its frames name only what is further out."""
    work = types.SimpleNamespace(queues={"pending": collections.deque()})
    requests, replies, taken = queue.SimpleQueue(), queue.SimpleQueue(), queue.SimpleQueue()

    def serve():
        is_last = False
        while not is_last:
            is_last = requests.get()
            while work.queues["pending"]:
                taken.put(work.queues["pending"].popleft())
            replies.put(None)

    def drain(is_last=False):
        requests.put(is_last)
        replies.get()

    def step(x, weight):
        thread = threading.Thread(target=serve)
        thread.start()
        drain()
        work.queues["pending"].append(len(EFFECTS))
        loss = train(x, weight)
        drain(is_last=True)
        thread.join()
        EFFECTS.append([taken.get() for _ in range(taken.qsize())])
        return loss

    model, train = carrying(work, lambda _: 0, lambda *_: drain())
    return model, step


def _beside_a_thread(model, train):
    """The thread never uses the model."""

    def wait(event):
        event.wait()

    def step(x, weight):
        done = threading.Event()
        thread = threading.Thread(target=wait, args=[done])
        thread.start()
        loss = train(x, weight)
        done.set()
        thread.join()
        return loss

    return model, step


def array_beside_a_thread():
    def put(model, _):
        EFFECTS.append(model.state[0].item())
        model.state[0] += 1

    return _beside_a_thread(*carrying(np.zeros(1 << 18), lambda _: 0, put))


def long_table_beside_a_thread():
    return _beside_a_thread(*in_a_long_table())


def array_of_a_thread():
    """The thread writes it through a method of the model, here in every call, the replay too."""
    requests, replies = queue.SimpleQueue(), queue.SimpleQueue()

    class Agent(Net):
        def store(self):
            self.memory[0] += 1

    def act():
        replies.put(None)
        while requests.get():
            agent.store()
            replies.put(None)

    def forward(self, x, weight):
        requests.put(True)
        replies.get()
        stored.put(None)
        return self.head(self.body(x) / weight)  # carried

    def step(x, weight):
        thread = threading.Thread(target=act)
        thread.start()
        replies.get()
        loss = train(x, weight)
        requests.put(False)
        thread.join()
        EFFECTS.append(stored.qsize() - agent.memory[0].item())
        return loss

    agent, stored = Agent(forward), queue.SimpleQueue()
    agent.memory = np.zeros(1 << 18)
    _, train = fit(agent)
    return agent, step


def _written_by_jobs(state, write, count):
    """A worker runs whatever it is given, so its frames name nothing of what it will write.

    Here it writes during every call, the replay too.
    """
    jobs, replies, calls = (queue.SimpleQueue() for _ in range(3))

    def work():
        replies.put(None)
        while jobs.get()() is not False:
            replies.put(None)

    def put(*_):
        jobs.put(lambda: write(model.state))
        replies.get(timeout=10)
        calls.put(None)

    def step(x, weight):
        thread = threading.Thread(target=work)
        thread.start()
        replies.get()
        loss = train(x, weight)
        jobs.put(lambda: False)
        thread.join()
        EFFECTS.append(calls.qsize() - count(model.state))
        return loss

    model, train = carrying(state, lambda _: 0, put)
    return model, step


def mapped_array_of_a_worker():
    def write(array):
        array[0] += 1

    return _written_by_jobs(np.frombuffer(mmap.mmap(-1, 8), np.uint8), write, lambda x: int(x[0]))


def long_table_of_a_worker():
    table = {key: [] for key in range(1_000)}
    return _written_by_jobs(table, lambda x: x[7].append(None), lambda x: len(x[7]))


def in_a_long_table():
    def put(model, _):
        EFFECTS.append(len(model.state[7]))
        model.state[7].append(None)

    return carrying({key: [] for key in range(1_000)}, lambda _: 0, put)


def in_a_library_object_without_numbers():
    def put(model, _):
        EFFECTS.append(model.state["calls"])
        model.state["calls"] += 1

    return carrying(collections.UserDict(calls=0), lambda m: m.state["calls"], put)


def steps_a_scheduler():
    model, _ = carrying(None, lambda _: 0, lambda m, _: EFFECTS and m.state.step())
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    model.state = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    _, train = fit(model, optimizer=optimizer)

    def step(x, weight):
        loss = train(x, weight)
        EFFECTS.append(optimizer.param_groups[0]["lr"])
        return loss

    return model, step


def healthy_rollouts():
    """They have a mask, gradients and tests. What `forward` puts on the queue, no replay undoes."""

    def forward(self, x, _):
        calls.put(None)
        return self.head(self.body(x)).masked_fill(torch.arange(16)[:, None] > 8, -torch.inf)

    def step(x, weight):
        for _ in range(3 if len(EFFECTS) > 4 else 0):
            torch.distributions.Categorical(logits=model(x, weight).T).sample()
        EFFECTS.append(calls.qsize())
        return train(x, weight)

    model, calls = Net(forward), queue.Queue()
    _, train = fit(model, lambda *given: model(*given).softmax(0))
    return model, step


def resized_buffer():
    """As a quantizer's observer has."""

    def put(model, _):
        model.seen.resize_(len(model.seen) + 1).fill_(1)

    model, step = carrying(None, lambda _: 0, put)
    model.register_buffer("seen", torch.zeros(0))
    return model, step


def expanded_state():
    """Its elements share memory, so nothing can be copied into it."""
    count = torch.zeros(1)
    return carrying([count.expand(8)], lambda m: m.state[0] * 0, lambda *_: count.add_(1))


def beside_an_escaped_tensor():
    def put(model, hidden):
        torch.vmap(lambda row: model.state.__setitem__(0, row) or row)(hidden)

    return carrying([None], lambda _: 0, put)


def dropped_by_the_model():
    """To save the list is to keep its item for a step, and no longer."""

    class Item:
        pass

    def put(model, _):
        model.state[0] = Item()

    def step(x, weight):
        made.append(weakref.ref(model.state[0]))
        loss = train(x, weight)
        EFFECTS.append([each() is None for each in made[:-2]])
        return loss

    (model, train), made = carrying([Item()], lambda _: 0, put), []
    return model, step
