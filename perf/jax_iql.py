"""The update of `blind` in JAX, as a peer for against_jax.py, which runs it. It imports nothing of ours.

One update does all that ours does, in float32:

- It draws tasks, and for each of them steps in proportion to their episodes' weights. A step's reward is the
  discounted sum over a window, which stops at the episode's end.
- The twin critics, their slow copies, V and the policy have two hidden layers of Linear, LayerNorm and SiLU.
- The loss is the sum of IQL's three: V's expectile loss, the critics' TD error, and the weighted likelihood of a
  Gaussian with one σ for all states.
- Adam steps with a cosine rate, and the slow critics follow.

A round of updates is one `lax.scan` under `jit`, with its state donated. Compiling is not timed.
"""

import json
import sys
import time
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax


def network(weights, name, x):
    for layer in (0, 3):
        x = x @ weights[f"{name}.{layer}.weight"] + weights[f"{name}.{layer}.bias"]
        x = jax.nn.standardize(x, epsilon=1e-5)
        x = jax.nn.silu(x * weights[f"{name}.{layer + 1}.weight"] + weights[f"{name}.{layer + 1}.bias"])
    return x @ weights[f"{name}.6.weight"] + weights[f"{name}.6.bias"]


def drawn_rows(settings, data, key):
    """The rows at which the windows start. Episodes are equally long, and every task has equally many."""
    for_tasks, for_episodes, for_steps = jax.random.split(key, 3)
    (tasks, episodes), shape = data["chances_so_far"].shape, (settings.tasks_per_batch, settings.batch)
    chosen = jax.random.randint(for_tasks, shape[:1], 0, tasks)
    within = jax.vmap(jnp.searchsorted)(data["chances_so_far"][chosen], jax.random.uniform(for_episodes, shape))
    first_rows = (chosen[:, None] * episodes + within) * (settings.length + 1)
    return (first_rows + jax.random.randint(for_steps, shape, 0, settings.length)).ravel()


def experience(settings, data, rows):
    steps = jnp.minimum(settings.td_steps, settings.length - rows % (settings.length + 1))
    ahead = jnp.arange(settings.td_steps)
    rewards = (data["rewards"][rows[:, None] + ahead] * (ahead < steps[:, None]) * settings.discount**ahead).sum(1)
    states, following = data["observations"][rows], data["observations"][rows + steps]
    return states, data["actions"][rows], rewards, following, settings.discount**steps


def loss(weights, slow, settings, batch):
    def value(weights, name, x):
        return settings.offset + settings.scale * network(weights, f"{name}.network", x)[:, 0]

    states, actions, rewards, following, discounts = batch
    pairs, twins = jnp.concatenate([states, actions], 1), ("critic.twins.0", "critic.twins.1")
    advantage = jnp.minimum(*(value(slow, twin, pairs) for twin in twins)) - value(weights, "state_value", states)
    value_loss = (jnp.abs(settings.expectile - (advantage < 0)) * advantage**2).mean()

    targets = rewards + discounts * jax.lax.stop_gradient(value(weights, "state_value", following))
    critic_loss = sum(((value(weights, twin, pairs) - targets) ** 2).mean() for twin in twins) / 2

    emphasis = jnp.exp(settings.inverse_temperature * jax.lax.stop_gradient(advantage)).clip(max=settings.max_weight)
    mean, log_sigma = jnp.tanh(network(weights, "policy", states)), -5 + 3.5 * (jnp.tanh(weights["spread"]) + 1)
    surprise = 0.5 * ((actions - mean) / jnp.exp(log_sigma)) ** 2 + log_sigma + 0.5 * jnp.log(2 * jnp.pi)
    policy_loss = (emphasis * surprise.sum(1)).mean()
    return value_loss + critic_loss + policy_loss, jnp.stack([value_loss, critic_loss, policy_loss])


def update(settings, adam, data, state, rows):
    weights, slow, memory = state
    gradients, losses = jax.grad(loss, has_aux=True)(weights, slow, settings, experience(settings, data, rows))
    changes, memory = adam.update(gradients, memory)
    weights = optax.apply_updates(weights, changes)
    slow = {name: each + settings.target_rate * (weights[name] - each) for name, each in slow.items()}
    return (weights, slow, memory), losses


def main(folder):
    """Prints the losses of updates on the given rows. Then each line of input runs a round, and gets its seconds."""
    settings = SimpleNamespace(**json.loads(input()))
    data, weights = (jax.device_put(dict(np.load(f"{folder}/{name}.npz"))) for name in ("data", "weights"))
    adam = optax.adam(optax.cosine_decay_schedule(settings.learning_rate, settings.steps))
    slow = {name: each.copy() for name, each in weights.items() if name.startswith("critic")}

    @partial(jax.jit, donate_argnums=0)
    def one_round(state, data, seed):
        rows = jax.vmap(partial(drawn_rows, settings, data))(jax.random.split(jax.random.key(seed), settings.updates))
        return jax.lax.scan(partial(update, settings, adam, data), state, rows)

    state = weights, slow, adam.init(weights)
    state, losses = jax.lax.scan(partial(update, settings, adam, data), state, data["first_rows"])
    state, _ = jax.block_until_ready(one_round(state, data, 0))
    print(json.dumps(losses.tolist()), flush=True)
    for seed, _ in enumerate(sys.stdin, start=1):
        started = time.process_time()
        state, _ = jax.block_until_ready(one_round(state, data, seed))
        print(time.process_time() - started, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
