"""From a sound submission to all but the scores: each case's values, the details, and how far to trust them."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scanjudge.contract.task import PREDICTION, Context, Gathered, Scoring
from scanjudge.core.errors import Finding, SubmissionError, count, excerpt
from scanjudge.features.preprocess import PLANES
from scanjudge.io.names import split_name
from scanjudge.io.records import fingerprint
from scanjudge.kinds.ct_generation import metrics
from scanjudge.kinds.ct_generation.evidence import Collector, Sets, Side, Summary
from scanjudge.kinds.ct_generation.extraction import Extraction, running_networks
from scanjudge.kinds.ct_generation.inputs import REFERENCE
from scanjudge.kinds.ct_generation.references import CtTask, Truth, collected, extraction_of, verify_references
from scanjudge.kinds.ct_generation.report import yardsticks
from scanjudge.kinds.ct_generation.spec import CtSpec
from scanjudge.metrics.feature_sets import clip_score, frechet_distance, mean_over_pairs
from scanjudge.results.cases import WHOLE

_FEW = "has fewer samples than dimensions, so it is biased upward and comparable at this size only"
_FEWEST_FOR_KID = 20
_FEWEST_PER_NEIGHBOUR = 10
_FEWEST_FOR_MS_SSIM = 10
_FIELD_OF_VIEW_RATIO = 1.5
_SAME_FEATURES = 1e-5  # of a row's norm: more than engines differ by, far less than two volumes do


def gather(scoring: Scoring[CtSpec, Truth], gathered: Gathered) -> None:
    task, context = scoring.task, scoring.context
    spec, truth, features = task.spec, task.truth, context.features
    extraction = extraction_of(task, context)
    gathered.notices += extraction.notices
    stored = _stored(task, extraction, context, gathered)
    training = None
    if truth.training:
        training, notices = truth.training.training_set(context.runner, context.limits)
        gathered.notices += notices
        gathered.settings["training"] = training.digest

    # Both sides in one run, so that each worker loads its networks once.
    files = {case: scoring.files[case][0] for case in (truth.cases if spec.paired else sorted(scoring.files))}
    jobs = [] if stored else truth.jobs(extraction)
    jobs += extraction.volume_jobs(files, is_reference=False)
    with running_networks(jobs, f"Scoring {task.rules.id}", context.runner) as records:
        collector = Collector(spec, halves=context.report)
        reference = stored or truth.measured(records, collector, features and features / REFERENCE)
        collector = Collector(spec, halves=context.report, reference=reference, training=training)
        prediction = collected(records, collector, features and features / PREDICTION)
    by_file = sorted(files, key=lambda case: case + split_name(files[case].name)[1])
    Sides(spec, reference, prediction, by_file if spec.paired else None).fill(gathered, features)

    gathered.references = reference.sha256
    gathered.weight_files = extraction.weight_hashes()
    gathered.settings["overrides"] = spec.overrides()
    gathered.settings["prompts"] = truth.prompts and fingerprint(truth.prompts)
    gathered.extras |= {"protocol": spec.protocol, "backbones": spec.backbones(), "prepared": stored is not None}
    gathered.extras["files"] = prediction.sha256
    truncated = [case for case, is_cut in reference.cut.items() if is_cut]
    if truth.prompts is not None:
        gathered.extras["truncated_prompts"] = truncated
    if truncated:
        cause = f"{count(len(truncated), 'prompt')} truncated to the model's context"
        gathered.notices.append(Finding.general(cause, excerpt(truncated)))
    if prediction.fvd and (features or {"kid", "prdc"} & set(spec.metrics)):
        gathered.records["fvd"] = {REFERENCE: reference.fvd_rows(), PREDICTION: prediction.fvd_rows()}
    if context.report:
        gathered.extras["yardsticks"] = yardsticks(spec, reference, prediction)


def _stored(task: CtTask, extraction: Extraction, context: Context, gathered: Gathered) -> Summary | None:
    """The store has no slice features by case, so asking for those means measuring the references again."""
    stored = None
    wants_slices = context.features and "fid" in extraction.networks
    if not (wants_slices and task.references):
        stored, notices = task.truth.stored(extraction)
        gathered.notices += notices
    if stored is None:
        verify_references(task, context)
    elif wants_slices:
        cause = "without the reference scans, FID has no interval and no score by group"
        gathered.private_notices.append(Finding.general(cause))
    return stored


@dataclass(frozen=True)
class Sides:
    spec: CtSpec
    reference: Summary
    prediction: Summary
    chunk_order: list[str] | None = None

    @property
    def smaller(self) -> int:
        return min(len(self.reference.cases), len(self.prediction.cases))

    def fill(self, gathered: Gathered, features: Path | None = None) -> None:
        """`features` is the folder that has each volume's slices, if they were kept."""
        for case in sorted(self.prediction.cases):
            gathered.table.values.setdefault(case, {}).setdefault(WHOLE, {}).update(self._values(case))
        for remark in (self._fvd, self._fid, self._kid, self._prdc, self._ms_ssim, self._copies):
            if remark.__name__.removeprefix("_") in self.spec.metrics:
                remark(gathered)
        self._field_of_view(gathered)
        gathered.notices += self._repeated()
        gathered.private_notices += [*self.reference.notices, *self._equal_to_references()]
        reference = Side.of(self.reference, features and features / REFERENCE)
        prediction = Side.of(self.prediction, features and features / PREDICTION)
        sets = Sets(self.spec, reference, prediction, self.chunk_order, lambda: gathered.records["ms_ssim"])
        gathered.evidence = sets.evidence(gathered.table, self.prediction.sha256)

    def _values(self, case: str) -> dict[str, float]:
        values = {}
        if self.prediction.clip:
            generated = self.prediction.clip[case]
            values[metrics.CLIP_IMAGE.name] = to_image = clip_score(self.reference.clip[case], generated)
            if self.reference.texts:
                values[metrics.CLIP_TEXT.name] = to_text = clip_score(self.reference.texts[case], generated)
                values[metrics.CLIP_MEAN.name] = (to_text + to_image) / 2
        if "copies" in self.spec.metrics:
            values[metrics.COPIES.name] = float(case in self.prediction.copies)
        extent_mm = self.prediction.extent_mm[case]
        return values | {f"extent_{axis}_mm": size for axis, size in zip("xyz", extent_mm, strict=True)}

    def _fvd(self, gathered: Gathered) -> None:
        spec = self.spec.fvd
        generated = self.prediction.fvd_rows()
        pooled = frechet_distance(self.reference.fvd_rows(), generated, ridge=spec.ridge)
        samples, dimensions = generated.shape
        gathered.extras["fvd"] = {
            "pooled": pooled,
            "samples": samples,
            "dimensions": dimensions,
            "order": self.chunk_order,
        }
        if spec.chunk_size:
            cause = f"FVD averaged over chunks of {spec.chunk_size} rewards a collapsed generator"
            gathered.notices.append(Finding.general(cause, fix="The details give the pooled value too."))
        elif self.smaller <= dimensions:
            gathered.notices.append(Finding.general(f"FVD {_FEW}", f"{self.smaller} against {dimensions}"))

    def _fid(self, gathered: Gathered) -> None:
        summaries = {REFERENCE: self.reference, PREDICTION: self.prediction}
        slices = {plane: {role: side.slices(plane) for role, side in summaries.items()} for plane in PLANES}
        if min(counts[PREDICTION] for counts in slices.values()) < 2:
            raise SubmissionError(
                [Finding.general("the volumes give fewer than two slices in a plane, too few for FID")]
            )
        dimensions = self.reference.planes[PLANES[0]][0].mean.size
        gathered.extras["fid"] = {"slices": slices, "dimensions": dimensions}
        if (fewest := min(min(counts.values()) for counts in slices.values())) <= dimensions:
            gathered.notices.append(Finding.general(f"FID {_FEW}", f"{fewest} against {dimensions}"))
        max_cases = self.spec.fid.max_cases
        if max_cases and max_cases < max(len(self.reference.cases), len(self.prediction.cases)):
            gathered.notices.append(Finding.general(f"FID counts the first {max_cases} cases only"))

    def _kid(self, gathered: Gathered) -> None:
        gathered.notices += _too_small("KID is mostly chance", self.smaller, _FEWEST_FOR_KID)

    def _prdc(self, gathered: Gathered) -> None:
        names = "Precision, Recall, Density and Coverage"
        neighbours = self.spec.prdc.neighbours
        if self.smaller <= neighbours:
            gathered.left_out = [metric.name for metric in metrics.CHOICES["prdc"]]
            gathered.notices.append(
                Finding.general(f"{names} are left out: they need {neighbours + 1} volumes in each set")
            )
        else:
            what = f"{names} mean little, as each volume's {neighbours} neighbours are much of its set"
            gathered.notices += _too_small(what, self.smaller, _FEWEST_PER_NEIGHBOUR * neighbours)

    def _ms_ssim(self, gathered: Gathered) -> None:
        assert self.reference.ms_ssim is not None
        sampled = self.prediction.sampled
        gathered.extras["ms_ssim"] = {"volumes": len(sampled), "references": mean_over_pairs(self.reference.ms_ssim)}
        gathered.records["ms_ssim"] = {"pairs": self.prediction.ms_ssim, "cases": sampled}
        gathered.notices += _too_small("MS_SSIM is mostly chance", len(sampled), _FEWEST_FOR_MS_SSIM)

    def _copies(self, gathered: Gathered) -> None:
        copies = dict(sorted(self.prediction.copies.items()))
        gathered.extras["copies"] = {
            case: {"source": copy.source.name, "strength": copy.strength, "mirrored": copy.mirrored}
            for case, copy in copies.items()
        }
        if copies:
            cause = f"{count(len(copies), 'volume')} of {len(self.prediction.cases)} copied from the training set"
            detail = excerpt(f"{case} from {copy.source.name}" for case, copy in copies.items())
            gathered.notices.append(Finding.general(cause, detail))

    def _field_of_view(self, gathered: Gathered) -> None:
        real = self.reference.extent_mm
        typical = np.median(list(real.values()), axis=0)
        of_cases = [
            np.divide(extent_mm, real[case] if self.spec.paired else typical)
            for case, extent_mm in self.prediction.extent_mm.items()
        ]
        ratios = np.median(of_cases, axis=0)
        gathered.extras["field_of_view_ratio"] = ratios.tolist()
        if np.abs(np.log(ratios)).max() > np.log(_FIELD_OF_VIEW_RATIO):
            cause = (
                "the generated volumes' field of view differs from the references' by over half, which FVD cannot see"
            )
            gathered.notices.append(Finding.general(cause, fix="Check the spacing in the headers."))

    def _repeated(self) -> list[Finding]:
        alike = defaultdict(list)
        for case, digest in self.prediction.digests.items():
            alike[digest].append(case)
        if len(alike) == len(self.prediction.digests):
            return []
        cause = f"volumes are repeated: {count(len(alike), 'distinct one')} among {len(self.prediction.digests)}"
        return [Finding.general(cause, excerpt(" = ".join(cases[:4]) for cases in alike.values() if len(cases) > 1))]

    def _equal_to_references(self) -> list[Finding]:
        """For the organiser only: it would tell a participant which scans are in the test set."""
        by_digest = {digest: case for case, digest in self.reference.digests.items()}
        sources = {
            case: by_digest.get(digest) if by_digest else self._by_file_or_features(case)
            for case, digest in self.prediction.digests.items()
        }
        equal = [f"{case} = {source}" for case, source in sources.items() if source is not None]
        return [Finding.general(f"{count(len(equal), 'volume')} equal to a reference", excerpt(equal))] if equal else []

    def _by_file_or_features(self, case: str) -> str | None:
        """For prepared features without digests of the voxels."""
        for source, sha256 in self.reference.sha256.items():
            if sha256 == self.prediction.sha256[case]:
                return source
        for source, row in self.reference.fvd.items():
            if np.linalg.norm(row - self.prediction.fvd[case]) < _SAME_FEATURES * np.linalg.norm(row):
                return source
        return None


def _too_small(what: str, found: int, advised: int) -> list[Finding]:
    cause = f"with {count(found, 'volume')} in a set, {what}"
    return [Finding.general(cause, fix=f"Use {advised} or more.")] if found < advised else []
