"""From the members' probabilities to one soft map, on the working grid."""

from collections.abc import Hashable, Mapping
from typing import Any

from monai.config import KeysCollection

from trusseg.steps.fusion import pairwise_agreement
from trusseg.transforms.base import AGREEMENT, MEAN, Data, PredictionTransform, array_of, with_voxels


class FuseMembersd(PredictionTransform):
    """Averages the members' probabilities of one structure, one a channel, and notes how well they agree.

    Args:
        voters: how many channels to average. Those after them count in the agreement alone.
        mean_key: where to leave the mean too, for steps that need it unrefined; one name for each of `keys`.
        agreement_key: where to leave the members' mean pairwise Dice for each Z; likewise.
    """

    def __init__(
        self,
        keys: KeysCollection,
        *,
        voters: int | None = None,
        mean_key: KeysCollection = MEAN,
        agreement_key: KeysCollection = AGREEMENT,
        image_key: str = "image",
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, image_key=image_key, allow_missing_keys=allow_missing_keys)
        self.voters = voters
        self.mean_keys = self.one_for_each_key(mean_key)
        self.agreement_keys = self.one_for_each_key(agreement_key)

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        result = dict(data)
        for key, mean_key, agreement_key in self.key_iterator(result, self.mean_keys, self.agreement_keys):
            members = array_of(data[key])
            mean = members[: self.voters].mean(axis=0, keepdims=True)
            result[agreement_key] = pairwise_agreement(members > 0.5)
            result[mean_key] = with_voxels(data[self.image_key], mean)
            result[key] = with_voxels(data[self.image_key], mean.copy(order="K"))
        return result
