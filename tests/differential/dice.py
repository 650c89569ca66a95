"""Seeded choices, and the selectors that pods and volumes have in common."""

import random

HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
ZONES = ("east", "west", "north")
NODE_LABELS = {
    ZONE: ZONES,
    "rack": ("r1", "r2", "r3", "r4"),
    "disk": ("ssd", "hdd", ""),
    "cores": ("8", "16", "016", "32", "1_0", "many"),
}


class Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def some(self, options, most=2, least=1):
        options = list(options)
        return self.sample(options, min(self.randint(least, most), len(options)))

    def several(self, make, most=2):
        """Usually one, since each further rule hides the verdicts of the others."""
        return [make() for _ in range(1 if self.chance(0.65) else self.randint(2, most))]

    def maybe(self, probability, **fields):
        """Keep each field with that probability."""
        return {name: value for name, value in fields.items() if self.chance(probability)}

    def labels(self, vocabulary, probability):
        return {
            key: self.choice(values)
            for key, values in vocabulary.items()
            if self.chance(probability)
        }

    def requirement(self, vocabulary):
        key = self.choice(list(vocabulary))
        operator = self.choice(("In", "In", "NotIn", "Exists", "DoesNotExist"))
        values = {"values": self.some(vocabulary[key])} if operator.endswith("In") else {}
        return {"key": key, "operator": operator, **values}

    def selector(self, vocabulary):
        roll = self.random()
        if roll < 0.08:
            return {}
        key = self.choice(list(vocabulary))
        exact = {"matchLabels": {key: self.choice(vocabulary[key])}}
        loose = {"matchExpressions": self.several(lambda: self.requirement(vocabulary))}
        return exact if roll < 0.6 else loose if roll < 0.92 else exact | loose

    def node_selector(self, nodes):
        def expression():
            if self.chance(0.25):
                bound = self.choice(("8", "9", "16", "016", "31", "few"))
                return {"key": "cores", "operator": self.choice(("Gt", "Lt")), "values": [bound]}
            return self.requirement({**NODE_LABELS, HOST: nodes})

        def name():
            operator = self.choice(("In", "NotIn"))
            return {"key": "metadata.name", "operator": operator, "values": [self.choice(nodes)]}

        def term():
            roll = self.random()
            labels, names = self.several(expression), self.several(name)
            if roll < 0.05:
                return {}
            if roll < 0.8:
                return {"matchExpressions": labels}
            return {"matchFields": names, **self.maybe(0.5, matchExpressions=labels)}

        return {"nodeSelectorTerms": self.several(term, 3)}
