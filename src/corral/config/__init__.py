"""YuniKorn's ConfigMaps and `queues.yaml`: parsed, validated and turned into values."""
