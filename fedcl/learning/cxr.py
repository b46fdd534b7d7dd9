"""Multi-label chest X-ray classification with any timm model."""

import math
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from fedcl.config.models import ImageArchitecture
from fedcl.config.site import SiteConfig
from fedcl.data.cache import cache_images
from fedcl.data.cohort import Cohort
from fedcl.data.labels import CXR_LABELS
from fedcl.data.radiographs import select_radiographs
from fedcl.data.samples import Inputs
from fedcl.errors import ConfigError, listing, suggestion
from fedcl.learning.augment import augment
from fedcl.learning.device import reproducible
from fedcl.learning.head import head_of
from fedcl.learning.own_models import build_own_model, load_checkpoint, read_checkpoint
from fedcl.learning.task import Task
from fedcl.progress import Report

# timm's default for this name is a later training recipe, not the original ImageNet weights.
_PAPER_WEIGHTS = {"densenet121": "densenet121.tv_in1k"}
_OTHER_HEADS_TENSORS = 4


class ChestXray(Task[ImageArchitecture]):
    name = "cxr"
    vocabulary = CXR_LABELS
    label_weight = 1 / 14  # At both of the paper's sites, this is the mean over their labels.

    @property
    def input_shape(self) -> tuple[int, ...]:
        return 1, self.architecture.image_size, self.architecture.image_size

    def select(self, cohort: Cohort, site: SiteConfig) -> Cohort:
        return select_radiographs(cohort, site.select)

    def load_inputs(self, cohort: Cohort, report: Report) -> tuple[Inputs, str]:
        paths = cohort.rows["path"].tolist()
        images = cache_images(paths, self.architecture.image_size, cohort.source, report)
        return images, images.digest

    def build_model(self, outputs: int, pretrained: bool | Path = False) -> nn.Module:
        if self.architecture.source:
            model = build_own_model(self.architecture, self.input_shape, outputs)
            return load_checkpoint(model, pretrained) if isinstance(pretrained, Path) else model
        if not isinstance(pretrained, Path):
            return self._timm_model(outputs, pretrained)
        tensors = read_checkpoint(pretrained)
        self._refuse_unfit(pretrained, tensors)
        return self._timm_model(outputs, pretrained, tensors)

    def _refuse_unfit(self, path: Path, tensors: Mapping[str, Tensor]) -> None:
        """timm renames what it can and is silent on the rest, so marked tensors go through it."""
        marked = {
            name: each * math.nan if each.is_floating_point() else each
            for name, each in tensors.items()
        }
        model = self._timm_model(1, path, marked)
        head = self._timm_config.classifier or (found[0] if (found := head_of(model)) else ())
        own, given = (
            {
                name: each
                for name, each in state.items()
                if each.is_floating_point() and not name.startswith(head)
            }
            for state in (model.state_dict(), tensors)
        )
        if absent := [name for name, each in own.items() if not each.isnan().any()]:
            raise ConfigError(f"{path}: not weights for this model: it lacks {listing(absent)}")
        if len(given) > len(own) + _OTHER_HEADS_TENSORS:
            extra = listing([name for name in given if name not in own])
            raise ConfigError(f"{path}: not weights for this model: it also has {extra}")

    def _timm_model(
        self, outputs: int, pretrained: bool | Path, tensors: Mapping[str, Tensor] | None = None
    ) -> nn.Module:
        import timm

        options: dict[str, Any] = {"in_chans": 1, "num_classes": outputs}
        if self._timm_config.fixed_input_size:
            options["img_size"] = self.architecture.image_size
        if tensors is not None:
            options["pretrained_cfg_overlay"] = {"state_dict": dict(tensors), "custom_load": False}
        try:
            model = timm.create_model(self._timm_name, pretrained=bool(pretrained), **options)
        except Exception as error:  # The hub client and the loaders raise many types.
            raise ConfigError(self._explain(error, pretrained)) from error
        # timm keeps a pretrained head that happens to have the right size.
        if pretrained and outputs == self._timm_config.num_classes:
            model.reset_classifier(outputs)  # type: ignore[operator]
        _pool_before_projecting(model)
        return model.to(memory_format=torch.channels_last)

    def check(self) -> None:
        name, size = self.architecture.name, self.architecture.image_size
        with reproducible(0), torch.no_grad():
            try:
                self.build_model(1).eval()(torch.zeros(1, *self.input_shape))
            except (RuntimeError, AssertionError, ValueError) as error:
                raise ConfigError(f"[model]: {name} cannot take {size} px: {error}") from None

    def preprocess(self, inputs: Tensor, augmenter: torch.Generator | None) -> Tensor:
        images = inputs.float()
        if augmenter is not None:
            images = augment(images, augmenter)
        images = (images - fmean(self._timm_config.mean)) / fmean(self._timm_config.std)
        return images.to(memory_format=torch.channels_last)

    def preprocessing(self) -> dict[str, Any]:
        return {
            "channels": 1,
            "image_size": self.architecture.image_size,
            "resize": "bilinear, antialiased, to a square",
            "range": [0, 1],
            "mean": fmean(self._timm_config.mean),
            "std": fmean(self._timm_config.std),
        }

    @property
    def _timm_name(self) -> str:
        return _PAPER_WEIGHTS.get(self.architecture.name, self.architecture.name)

    @cached_property
    def _timm_config(self) -> Any:
        import timm

        if self.architecture.source:
            return timm.models.PretrainedCfg()
        name = self._timm_name
        # Also refuses "hf-hub:..." names, which would have each site download something.
        if not timm.is_model(name):
            nearest = suggestion(name, timm.list_models())
            hint = nearest if nearest.endswith("?") else "timm.list_models() gives the names"
            raise ConfigError(f"[model] name: timm has no model {name!r}; {hint}")
        try:
            return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        except RuntimeError as error:
            raise ConfigError(f"[model] name: {error}") from None

    def _explain(self, error: Exception, pretrained: bool | Path) -> str:
        name, cause = self.architecture.name, str(error)[:300]
        if isinstance(pretrained, Path):
            return f"{pretrained}: not weights for {name}: {cause}"
        if pretrained:
            return (
                f"could not get pretrained weights for {name}: {cause}\n"
                "Name a local file with weights under [model], or set pretrained = false."
            )
        return f"[model]: could not build {name}: {cause}"


def _pool_before_projecting(model: nn.Module) -> None:
    """DenseNet's 1 x 1 convolution and mean commute, and in this order it has a quarter to do."""
    from timm.models.densenet import DenseTransition

    for module in model.modules():
        if isinstance(module, DenseTransition) and isinstance(module.pool, nn.AvgPool2d):
            convolution = module.conv
            del module.conv
            module.conv = convolution
