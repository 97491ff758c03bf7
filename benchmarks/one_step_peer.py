"""Open Bandit Pipeline's estimates of one policy from the other's log, as its own example has them.

It needs obp, and not rollick. The library and its sample of the Open Bandit Dataset are by Saito,
Aihara, Matsutani and Narita 2020, "Open Bandit Dataset and Pipeline: Towards Realistic and
Reproducible Off-Policy Evaluation".
"""

import json
import sys

import numpy as np
from obp import ope
from obp.dataset import OpenBanditDataset
from obp.policy import BernoulliTS, Random
from sklearn.linear_model import LogisticRegression

if __name__ == "__main__":
    logged, campaign, seed = sys.argv[1], sys.argv[2], int(sys.argv[3])
    data = OpenBanditDataset(behavior_policy=logged, campaign=campaign)
    log, sizes = data.obtain_batch_bandit_feedback(), (data.n_actions, data.len_list)
    if logged == "random":
        other = "bts"
        policy = BernoulliTS(*sizes, random_state=seed, is_zozotown_prior=True, campaign=campaign)
    else:
        other, policy = "random", Random(*sizes, random_state=seed)
    chances = policy.compute_batch_action_dist(n_rounds=data.n_rounds)

    regression = LogisticRegression(max_iter=10_000, C=100, random_state=seed)
    model = ope.RegressionModel(regression, *sizes, action_context=data.action_context)
    columns = {name: log[name] for name in ("context", "action", "reward", "position", "pscore")}
    predicted = model.fit_predict(**columns, n_folds=3, random_state=seed)
    estimators = [ope.DirectMethod(), ope.InverseProbabilityWeighting(), ope.DoublyRobust()]
    evaluation = ope.OffPolicyEvaluation(log, estimators)
    given = {"action_dist": chances, "estimated_rewards_by_reg_model": predicted}
    values = evaluation.estimate_policy_values(**given)
    intervals = evaluation.estimate_intervals(**given, n_bootstrap_samples=1000, random_state=seed)

    result = {
        name: [value, *(intervals[name][f"95.0% CI ({end})"] for end in ("lower", "upper"))]
        for name, value in values.items()
    }
    result["true"] = OpenBanditDataset.calc_on_policy_policy_value_estimate(other, campaign)
    result["log"] = str(data.data_path / data.raw_data_file)
    print(json.dumps(result | {"chances": np.transpose(chances[0]).tolist()}))
