"""Training a network that gives everybody's box and points in one pass."""

from dataclasses import replace

import torch
from torch import nn

from featherpose.datasets.dataset import Dataset
from featherpose.evaluation import metrics, protocols
from featherpose.inference.manifest import NetworkManifest
from featherpose.inference.pipeline import Pipeline
from featherpose.inference.snapping import REACH
from featherpose.networks.heads import Candidates
from featherpose.training.data.sampling import Batch
from featherpose.training.losses.assigners import Matches, anchor_assign, task_aligned_assign
from featherpose.training.losses.detection import box_loss, score_losses
from featherpose.training.losses.keypoints import regression_losses, snap_loss
from featherpose.training.tasks.detector import DetectorTask
from featherpose.training.tasks.task import Terms

_LEVEL_WEIGHTS = (4.0, 1.0, 0.25, 0.06)


class OneStageTask(DetectorTask):
    @staticmethod
    def outputs(network: nn.Module, output: Candidates) -> Terms:
        points = {
            "keypoints": output.keypoints,
            "keypoint_scores": output.keypoint_logits.sigmoid(),
        }
        heatmaps = {} if output.heatmaps is None else {"heatmaps": output.heatmaps}
        return DetectorTask.outputs(network, output) | points | heatmaps

    def loss(self, output: Candidates, batch: Batch) -> Terms:
        anchored = output.anchors is not None
        assign = anchor_assign if anchored else task_aligned_assign
        matches = assign(output, batch["boxes"], batch["counted"])
        weights = matches.chosen.float() if anchored else matches.quality
        oks, distance, presence = regression_losses(
            output, batch, matches, weights, self.sigmas, self.recipe.hidden_score
        )
        distance = self.recipe.distance_loss * distance
        if anchored:
            terms = {"oks": 0.1 * oks, "distance": 0.05 * distance, "presence": 0.02 * presence}
            terms = self._yolo_pose_terms(output, batch, matches, terms)
        else:
            terms = self._detection_terms(output, batch, matches)
            terms |= {"oks": 1.5 * oks, "distance": 2 * distance, "presence": 0.7 * presence}
        if output.heatmaps is not None:
            terms["snap"] = snap_loss(output, batch, matches)
        return terms

    def _yolo_pose_terms(
        self, found: Candidates, batch: Batch, matches: Matches, points: Terms
    ) -> Terms:
        """YOLO-Pose sums its terms over levels, and scales the total by the size of the batch."""
        losses = score_losses(found, batch, matches)[0].sum(0)
        levels = self.recipe.config.stride.bit_length() - 3
        masks = torch.stack([found.strides[:, 0] == 8 << level for level in range(levels)])
        means = (losses * masks).sum(1) / masks.sum(1)
        score = torch.stack([w * x for w, x in zip(_LEVEL_WEIGHTS, means, strict=False)]).sum()
        box = box_loss(found, batch, matches, matches.chosen, self.recipe.box_loss)
        summed = {"box": 0.0375 * box} | points
        each = levels * len(found.logits)
        return {"score": 0.75 * score} | {name: each * term for name, term in summed.items()}

    def manifest(self) -> NetworkManifest:
        return replace(super().manifest(), snap_reach=REACH, voting=True, refine=True)

    @staticmethod
    def scores(pipeline: Pipeline, data: Dataset) -> dict[str, float]:
        found = protocols.as_predictions(protocols.predict_all(pipeline, data, shown=False))
        return metrics.brief(data, found) | {"box_AP": metrics.box_ap(data, found)}
