"""kd-trees and ball trees with eight children a node, for few real dimensions."""
