apiVersion: v2
name: yunikorn
description: A stand-in for YuniKorn's chart, with the names that a switch has to deal with
version: 1.9.0
