"""A user who follows the tutorial, and knows where every coin lies."""

from pathlib import Path

from plugin.scenes import disc, iou
from plugin.user import User

from napari_bpt_retrieval.demo.coins import METALS, coins_on


def coins_in(tray):
    return coins_on(int(Path(tray).stem.removeprefix("tray-")))


def coin_under(tray, mask):
    """The coin that a mask outlines, if any."""
    return next((c for c in coins_in(tray) if iou(mask, disc(*c[1:], mask.shape)) >= 0.7), None)


def key_of(coin):
    return str(list(METALS).index(coin.metal) + 1)


class CoinCounter(User):
    def show_examples(self, folder):
        page = self.dock.example
        self.enter(page.collection.folder, folder)
        self.press(page.offer.quick)
        self.press(page.offer.start)
        for coin in coins_on(1)[: len(METALS)]:
            self.enter(page.class_name, coin.metal)
            self.click(self.viewer.layers["tray-1"], coin[1:3])

    def answer(self, questions):
        for _ in range(questions):
            hit = self.review.selected
            coin = coin_under(hit.path, hit.mask())
            self.key("r" if not coin else "a" if coin.metal == hit.class_name else key_of(coin))

    def mend_tray(self):
        """Add, split and correct the coins of the tray on show, and reject all else."""
        tray = self.review.image[0]
        for coin in coins_in(tray):
            hit = self.review.hit_at(*coin[1:3])
            held = [each for each in coins_in(tray) if hit and hit.mask()[each[1:3]]]
            if len(held) > 1:
                self.key("d")
                self.click_preview(coin[1:3])
                self.click_preview(next(each for each in held if each != coin)[1:3])
            elif hit and not coin_under(tray, hit.mask()):
                self.click_preview(coin[1:3])
                self.key("r")
            if self.review.hit_at(*coin[1:3]) is None:
                self.press(self.dock.classes.chips[int(key_of(coin)) - 1])
                self.click_preview(coin[1:3])
            elif self.review.hit_at(*coin[1:3]).class_name != coin.metal:
                self.click_preview(coin[1:3])
                self.key(key_of(coin))
        while wrong := [hit for hit in self.review.rows if not coin_under(tray, hit.mask())]:
            self.review.select(wrong[0])
            self.key("r")
