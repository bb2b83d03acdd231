"""A user who counts the sample of coins, and knows where every coin lies."""

from pathlib import Path

from helpers import iou
from plugin.scenes import disc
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
            hit = self.session.state.view.selected
            coin = coin_under(hit.path, hit.mask())
            self.key("r" if not coin else "a" if coin.metal == hit.class_name else key_of(coin))
