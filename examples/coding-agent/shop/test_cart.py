import unittest

from cart import total


class Total(unittest.TestCase):
    def test_adds_prices(self) -> None:
        self.assertEqual(total([10, 20]), 30)

    def test_takes_a_percentage_off(self) -> None:
        self.assertEqual(total([50, 150], percent_off=10), 180)
