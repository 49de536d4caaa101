"""The protocol `in_context`: consecutive episodes of one task, with one belief that is never frozen."""

from cdcwm_agent.evaluation.trial import Budget, NewTrial, Scores, Trial


def in_context(new_trial: NewTrial, budget: Budget) -> tuple[Scores, Trial]:
    trial = new_trial()
    # The likeliest discrete action would often repeat a fruitless episode for ever.
    sample = bool(trial.tasks.spaces.action_coding.levels)
    scores = trial.score(budget.in_context_episodes, sample)
    trial.findings = {"returns_by_episode": scores.returns.mean(1).tolist(), "sampled_actions": sample}
    return scores, trial
