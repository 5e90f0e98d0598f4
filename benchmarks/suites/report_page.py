"""Time and peak memory of the report page."""

import fastml

from .corpus import USUAL_ROWS, corpus


class WriteReport:
    params, param_names = ((2, 700),), ("classes",)
    rounds, repeat, number, warmup_time = 1, 3, 1, 0

    def setup_cache(self) -> None:
        for n_classes in self.params[0]:
            table = corpus(USUAL_ROWS // 5, n_classes)
            fastml.TextClassifier().fit(table["text"], table["label"]).save(f"{n_classes}.model")
            self.setup(n_classes)
            self.time_write_report(n_classes)

    def setup(self, n_classes: int) -> None:
        self.model, self.table = fastml.load(f"{n_classes}.model"), corpus(USUAL_ROWS, n_classes)

    def time_write_report(self, n_classes: int) -> None:
        fastml.write_report(self.model, self.table["text"], self.table["label"], "page.html")

    def peakmem_write_report(self, n_classes: int) -> None:
        self.time_write_report(n_classes)
